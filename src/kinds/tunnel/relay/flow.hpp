#pragma once

#include "kinds/tunnel/relay/linked_session.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::kinds::tunnel {

/// Datagrams between two programs' QPs. Each sends to a QP of the relay that stands for the other,
/// so a datagram needs no header of ours, and its device says who sent it.
class Flow final : public LinkedSession {
 public:
  static control::Cost cost(const config::Route& route);

  Flow(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
       const worker::PerSide<wire::Bind>& binds);

  /// A host asks for the flow that its peer has already asked for.
  void on_flow_request(worker::Side side);
  void on_ready(worker::Side side);
  void on_qp_closed(worker::Side side) { on_host_lost(side, {disconnect_reason(side)}); }

 private:
  void start() override;
  void tear_down() override;

  void on_host_lost(worker::Side side, const control::CloseReason& reason) override;

  [[nodiscard]] wire::QpName qp_of(worker::Side side) const {
    return {hosts_[side].name, binds_[side].qp_number};
  }
  std::unique_ptr<worker::Circuit> make_circuit();
  void announce();
  void announce_to(worker::Side side);
  /// Removes the flow from the table, so that a new one can open between the same QPs.
  void leave_table();

  worker::PerSide<wire::Bind> binds_;
  /// The Q_Key is random, so that a datagram for an earlier owner of a QP's number is not taken.
  std::uint32_t qkey_;
  worker::DatagramCircuit* lanes_ = nullptr;
  worker::PerSide<bool> has_destination_{};
};

}  // namespace ibrelay::kinds::tunnel
