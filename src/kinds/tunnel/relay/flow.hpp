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

  void begin() override;
  void on(const cm::Event& /*event*/) override {}
  void end(control::CloseReason reason) override { abort(std::move(reason)); }
  void abort(control::CloseReason reason) override;

  /// A host asks for the flow that its peer has already asked for.
  void on_seek(worker::Side side);
  void on_ready(worker::Side side);
  void on_withdrawal(worker::Side side) { lose_host(side, {departure_of(side)}); }

 private:
  enum class State : std::uint8_t { building, open, lingering, over };

  [[nodiscard]] std::string_view state_name() const override;
  void lose_host(worker::Side side, const control::CloseReason& reason) override;
  void on_fault(worker::Side /*side*/, control::CloseReason reason) override {
    abort(std::move(reason));
  }
  void on_other(const worker::Event& /*event*/) override {}

  [[nodiscard]] wire::QpName qp_of(worker::Side side) const {
    return {hosts_[side].name, binds_[side].qp_number};
  }
  void announce();
  void announce_to(worker::Side side);
  /// Makes way for a new flow between the same numbers.
  void leave_table();

  worker::PerSide<wire::Bind> binds_;
  State state_ = State::building;
  /// Random, so that a datagram for an earlier owner of a QP's number is not taken.
  std::uint32_t qkey_;
  worker::DatagramCircuit* lanes_ = nullptr;
  worker::PerSide<bool> is_aimed_at_{};
};

}  // namespace ibrelay::kinds::tunnel
