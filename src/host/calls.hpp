#pragma once

#include <rdma/rdma_cma.h>

#include <map>

#include "host/connection.hpp"

namespace ibrelay::host {

/// Stands in for the rdma_cm calls of the same names.
///
/// An id whose peer is on the other fabric really connects to a relay, which connects onward. So
/// its events, timeouts and descriptor are the kernel's own. Only its peer's address is put back.
class Calls final : private LinkObserver {
 public:
  /// Makes the real call, with `destination` in place of the program's.
  using Resolve = std::function<int(sockaddr* destination, rdma_cm_id*& id)>;

  Calls(Core& core, Links& links, const PortViews& views);

  /// For rdma_resolve_addr, and for rdma_create_ep, which makes its id.
  int resolve(rdma_cm_id* id, sockaddr* destination, int port_space, const Resolve& real);
  int resolve_route(rdma_cm_id* id, const std::function<int()>& real);
  /// Before rdma_connect.
  void announce_connect(rdma_cm_id* id);
  /// Puts a fetched event right. Returns false for a request that the program must not see.
  bool restore(rdma_cm_event& event);
  /// After rdma_init_qp_attr.
  void note_attributes(rdma_cm_id* id, ibv_qp_attr& attributes, int mask);
  void forget(rdma_cm_id* id);

  /// The call that these attributes for RTR came from. The caller holds the core's lock.
  [[nodiscard]] std::optional<Peer> peer_in(const ibv_qp_attr& attributes) const;

 private:
  /// A call's number, and its relay's LID and GID.
  using Destination = std::tuple<std::uint32_t, std::uint16_t, wire::Ip>;
  struct Call {
    std::size_t relay;
    Address peer;
    /// From the connect until its answer.
    std::optional<wire::Dial> dial;
    std::optional<Destination> destination;
  };

  static Destination destination_in(const ibv_qp_attr& attributes);
  void on_up(const LinkPointer& link) override;
  void on_message(const LinkPointer& link, const wire::Message& message) override;
  void on_down(const LinkPointer& link) override;

  std::optional<std::size_t> choose_relay(const rdma_cm_id* id, Core::Guard& guard);
  bool identify(rdma_cm_event& request, Core::Guard& guard);
  void translate_rejection(rdma_cm_event& event);
  void undial(Call& call);
  void tell_relay(std::size_t relay, const wire::Message& message) const;

  Core& core_;
  Links& links_;
  const PortViews& views_;
  std::size_t turn_;
  std::map<const rdma_cm_id*, Call> calls_;
  std::map<Destination, std::size_t> relays_;
  /// Identify's that have been sent, with their answers once they come.
  std::map<std::pair<const Link*, std::uint32_t>, std::optional<wire::Caller>> questions_;
};

}  // namespace ibrelay::host
