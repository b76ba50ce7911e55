#pragma once

#include <deque>
#include <map>

#include "kinds/tunnel/library/extended_qp.hpp"
#include "kinds/tunnel/library/peers.hpp"
#include "kinds/tunnel/library/qp.hpp"

namespace ibrelay::host {

/// What ibv_create_ah returns for a port on the other fabric. It exists only in the library.
struct FarAddress : ibv_ah {
  /// The value of `handle` that identifies a FarAddress. The kernel never assigns it.
  static constexpr std::uint32_t marker = UINT32_MAX - 1;
  static const FarAddress* of(const ibv_ah* address) {
    return address != nullptr && address->handle == marker ? static_cast<const FarAddress*>(address)
                                                           : nullptr;
  }

  wire::PortName port;
};

/// A UD QP on a port that has a relay. The real QP sends and receives. A datagram for the other
/// fabric is redirected to the QP of a relay's flow, and the completion of one from there is
/// translated to show its true sender.
class DatagramQp final : public QpOps {
 public:
  /// A relay's port, by LID on InfiniBand and by GID on RoCE, and a QP there.
  using Source = std::tuple<std::uint16_t, wire::Ip, std::uint32_t>;
  using Addresses = std::map<Source, Owner<ibv_ah, ibv_destroy_ah>>;

  DatagramQp(Runtime& runtime, Links& links, Peers& peers, const Qp& qp, Cq& receive_cq);
  DatagramQp(const DatagramQp&) = delete;
  DatagramQp& operator=(const DatagramQp&) = delete;
  ~DatagramQp() override;

  int post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) override;
  int post_recv(ibv_recv_wr* request, ibv_recv_wr** bad_wr) override;
  /// Makes a receive's completion and GRH show the true sender. The caller holds the CQ's lock.
  void translate(ibv_wc& completion);

  /// Modifies the real QP, and returns an errno value. The caller must not hold the runtime's lock.
  int modify(ibv_qp_attr& attributes, int mask);
  /// Registers the QP with every relay. It waits for their answers, since the program may tell a
  /// peer to send as soon as this returns.
  void bind(std::uint32_t qkey, Runtime::Guard& guard);
  void on_up(const LinkPointer& link);
  void on(const LinkPointer& link, const wire::BindAck& bound);
  void on(const LinkPointer& link, const wire::FlowOpened& flow);
  void on(const LinkPointer& link, const wire::NoFlow& none);
  void on_down(const LinkPointer& link);
  /// Gives up the address handles that the library has created for the relays.
  Addresses take_addresses() { return std::move(addresses_); }

  const std::uint32_t id;

 private:
  struct Flow {
    const RelayLink* link;
    ibv_ah* address;
    wire::FlowOpened opened;
    std::uint32_t own_qkey;
  };

  int redirect(ibv_send_wr& request, const wire::QpName& peer);
  std::optional<Flow> flow_to(const wire::QpName& peer);
  Flow request_flow(const wire::QpName& peer);
  ibv_ah* address_for(const wire::Path& path);
  [[nodiscard]] Source source_of(std::uint16_t lid, const wire::Ip& gid, std::uint32_t qp) const;
  void close_at_relays();

  Runtime& runtime_;
  Links& links_;
  Peers& peers_;
  const Qp& qp_;
  std::uint32_t number_ = qp_.handle->qp_num;
  const PortView& view_;
  Cq& cq_;
  std::optional<ExtendedQp> extended_;

  // The runtime's lock guards these five.
  std::optional<std::uint32_t> qkey_;
  std::set<const RelayLink*> unconfirmed_;
  std::set<std::pair<const RelayLink*, wire::QpName>> requested_flows_;
  /// The far ports that a relay has known, each with the reason why its last flow was refused, if
  /// it was.
  std::map<wire::PortName, std::string> known_ports_;
  Addresses addresses_;

  SpinLock lock_;
  std::map<wire::QpName, Flow> flows_;
  /// The true sender behind each flow's QP. An entry stays after its flow has closed, since the
  /// flow's last datagrams may still be in the CQ.
  std::map<Source, wire::QpName> senders_;
  /// Where each posted receive will have its GRH. Null if the GRH is split between scatter entries,
  /// or is in memory that the CPU cannot access.
  std::deque<std::uint8_t*> receives_;
};

}  // namespace ibrelay::host
