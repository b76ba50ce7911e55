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
  void on_seek(worker::Side side);
  void on_ready(worker::Side side);
  void on_withdrawal(worker::Side side) { lose_host(side, {departure_of(side)}); }

 private:
  void start() override;
  void tear_down() override;

  void lose_host(worker::Side side, const control::CloseReason& reason) override;

  [[nodiscard]] wire::QpName qp_of(worker::Side side) const {
    return {hosts_[side].name, binds_[side].qp_number};
  }
  std::unique_ptr<worker::Circuit> make_circuit();
  void announce();
  void announce_to(worker::Side side);
  /// Makes way for a new flow between the same numbers.
  void leave_table();

  worker::PerSide<wire::Bind> binds_;
  /// Random, so that a datagram for an earlier owner of a QP's number is not taken.
  std::uint32_t qkey_;
  worker::DatagramCircuit* lanes_ = nullptr;
  worker::PerSide<bool> is_aimed_at_{};
};

}  // namespace ibrelay::kinds::tunnel
