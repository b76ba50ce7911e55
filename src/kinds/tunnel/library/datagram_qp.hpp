#pragma once

#include <deque>
#include <map>

#include "kinds/tunnel/library/extended_qp.hpp"
#include "kinds/tunnel/library/links.hpp"
#include "kinds/tunnel/library/qp.hpp"

namespace ibrelay::host {

/// What ibv_create_ah returns for a port on the other fabric. No device knows it.
struct FarAddress : ibv_ah {
  /// In `handle`, where the kernel never puts it.
  static constexpr std::uint32_t mark = UINT32_MAX - 1;
  static const FarAddress* of(const ibv_ah* address) {
    return address != nullptr && address->handle == mark ? static_cast<const FarAddress*>(address)
                                                         : nullptr;
  }

  wire::PortName port;
};

/// A datagram QP on a port that has a relay. It really sends and receives: a datagram for the other
/// fabric goes to the QP of a relay's flow, and one from there is made to show its true sender.
class DatagramQp final : public Poster {
 public:
  /// A relay's port, by LID on InfiniBand and by GID on RoCE, and a QP there.
  using Source = std::tuple<std::uint16_t, wire::Ip, std::uint32_t>;
  using Addresses = std::map<Source, Owner<ibv_ah, ibv_destroy_ah>>;

  DatagramQp(Core& core, Links& links, const Qp& qp, Cq& receive_cq);
  DatagramQp(const DatagramQp&) = delete;
  DatagramQp& operator=(const DatagramQp&) = delete;
  ~DatagramQp() override;

  int post_send(ibv_send_wr* request, ibv_send_wr** refused) override;
  int post_recv(ibv_recv_wr* request, ibv_recv_wr** refused) override;
  /// The caller holds the CQ's lock.
  void restore(ibv_wc& completion);

  /// Changes the real QP, and returns an errno value. The caller does not hold the core's lock.
  int modify(ibv_qp_attr& attributes, int mask);
  /// Returns when every relay knows of the QP, since its program may then tell a peer to send.
  void bind(std::uint32_t qkey, Core::Guard& guard);
  void on_up(const LinkPointer& link);
  void on(const LinkPointer& link, const wire::Bound& bound);
  void on(const LinkPointer& link, const wire::FlowOpened& flow);
  void on(const LinkPointer& link, const wire::NoFlow& none);
  void on_down(const LinkPointer& link);
  /// The library's handles for the paths to the relays.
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
  Flow seek(const wire::QpName& peer);
  ibv_ah* address_for(const wire::Path& path);
  [[nodiscard]] Source source_of(std::uint16_t lid, const wire::Ip& gid, std::uint32_t qp) const;
  void withdraw();

  Core& core_;
  Links& links_;
  const Qp& qp_;
  std::uint32_t number_ = qp_.handle->qp_num;
  const PortView& view_;
  Cq& cq_;
  std::optional<ExtendedQp> extended_;

  // Under the core's lock.
  std::optional<std::uint32_t> qkey_;
  std::set<const RelayLink*> unconfirmed_;
  std::set<std::pair<const RelayLink*, wire::QpName>> sought_;
  Addresses addresses_;

  SpinLock lock_;
  std::map<wire::QpName, Flow> flows_;
  /// These outlast their flows, whose last datagrams may still be in the CQ.
  std::map<Source, wire::QpName> senders_;
  /// Where each posted receive will have its GRH. Null if the CPU cannot reach that in one piece.
  std::deque<std::uint8_t*> receives_;
};

}  // namespace ibrelay::host
