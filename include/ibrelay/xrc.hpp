#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string>

#include "ibrelay/descriptor.hpp"
#include "ibrelay/endpoint.hpp"

// Extended reliable connections: one queue pair reaches the receive queues of many processes.
namespace ibrelay {

namespace detail {
int close_xrc_domain(ibv_xrcd* domain);
}

class XrcDomain : public Handle<ibv_xrcd, detail::close_xrc_domain> {
 public:
  XrcDomain() = default;
  /// Processes that name the same file and device share the domain, so whoever can read the file
  /// can join. A missing file is created for this user alone. Throws Error with EOPNOTSUPP if the
  /// device has no XRC.
  XrcDomain(ibv_context* context, const std::string& path);

 private:
  friend class XrcReceivePair;

  XrcDomain(ibv_context* context, Descriptor file);

  Descriptor file_;
};

/// The receiving end of a connection. The QP lives until every process that created or opened it
/// has closed it.
class XrcReceivePair : public QueuePair {
 public:
  XrcReceivePair() = default;
  XrcReceivePair(XrcReceivePair&&) noexcept = default;
  XrcReceivePair& operator=(XrcReceivePair other) noexcept;
  ~XrcReceivePair();

  static XrcReceivePair create(const XrcDomain& domain);
  /// Opens the QP whose qp_num is `number`, which another process created in this domain.
  static XrcReceivePair open(const XrcDomain& domain, std::uint32_t number);

 private:
  XrcReceivePair(ibv_qp* pair, std::string_view call) : QueuePair(pair, call) {}

  /// libmlx5 crashes if it destroys a QP from ibv_open_qp, by freeing a doorbell record that the QP
  /// never had. So on its devices the QP is opened in this separate context, and is released by
  /// closing the context.
  Context own_context_;
};

/// One process's receives: a shared receive queue with its own completion queue. It follows the
/// rules of Endpoint.
class XrcInbox {
 public:
  XrcInbox(const XrcDomain& domain, const ProtectionDomain& memory_domain, std::uint32_t depth);
  XrcInbox(XrcInbox&&) = default;
  XrcInbox& operator=(XrcInbox&&) = delete;

  /// The SRQ number, which a sender gives to reach this inbox.
  [[nodiscard]] std::uint32_t number() const;

  void post_receive(RegisteredSpan memory, std::uint64_t id = 0);
  std::span<ibv_wc> poll_receives(std::span<ibv_wc> completions) {
    return receives_.poll(completions);
  }
  [[nodiscard]] std::uint32_t receive_room() const noexcept { return receives_.room(); }
  void arm() const;

  [[nodiscard]] const CompletionChannel& channel() const noexcept { return channel_; }
  [[nodiscard]] const SharedReceiveQueue& queue() const noexcept { return queue_; }

 private:
  CompletionChannel channel_;
  detail::CountedQueue receives_;
  SharedReceiveQueue queue_;
};

/// The sending end of a connection. It follows the rules of Endpoint.
class XrcSender : private Endpoint {
 public:
  XrcSender(ibv_context* context, std::uint32_t depth)
      : Endpoint(context, {.send = depth}, IBV_QPT_XRC_SEND) {}

  /// `inbox` is the number() of an inbox in the domain of the connected XrcReceivePair.
  void post_send(std::uint32_t inbox, RegisteredSpan message, std::uint64_t id = 0) {
    ibv_send_wr request{.opcode = IBV_WR_SEND, .qp_type = {.xrc = {.remote_srqn = inbox}}};
    post(request, message, id);
  }

  using Endpoint::allocate, Endpoint::register_memory, Endpoint::post, Endpoint::poll_sends;
  using Endpoint::arm, Endpoint::channel, Endpoint::domain, Endpoint::queue_pair;
  using Endpoint::send_room, Endpoint::sends_outstanding;
};

/// What one end must know about the other. Exchange it by any means, such as a Connection.
struct XrcPath {
  /// The local port_num, and the peer's LID or, on RoCE, its GID.
  ibv_ah_attr address{};
  std::uint32_t peer_qp_number = 0;
  /// Both ends must give the same `mtu` and `first_packet_number`.
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint32_t first_packet_number = 0;
};

/// Moves a new XrcReceivePair, or an XrcSender's QP, to RTS. If several processes share the QP,
/// only one of them calls this.
void connect_xrc(const QueuePair& pair, const XrcPath& path);

}  // namespace ibrelay
