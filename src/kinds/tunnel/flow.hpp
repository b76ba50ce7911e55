#pragma once

#include "datapath/datagrams/datagram_circuit.hpp"
#include "kinds/tunnel/linked_session.hpp"

namespace ibrelay::kinds::tunnel {

/// Datagrams between two programs' QPs. Each sends to a QP of the relay that stands for the other,
/// so a datagram needs no header of ours, and its device says who sent it.
class Flow final : public LinkedSession {
 public:
  static control::Cost cost(const config::Route& route);

  Flow(Origin origin, control::Ticket ticket, datapath::PerSide<Link*> links,
       const datapath::PerSide<wire::Bind>& binds);

  void begin() override;
  void on(const cm::Event& /*event*/) override {}
  void end(control::Ending ending) override { abort(std::move(ending)); }
  void abort(control::Ending ending) override;

  /// A host asks for the flow that its peer has already asked for.
  void on_seek(datapath::Side side);
  void on_ready(datapath::Side side);
  void on_withdrawal(datapath::Side side) { lose_host(side, {departure_of(side)}); }

 private:
  enum class State : std::uint8_t { building, open, lingering, over };

  [[nodiscard]] std::string_view state_name() const override;
  void lose_host(datapath::Side side, const control::Ending& ending) override;
  void on_fault(datapath::Side /*side*/, control::Ending ending) override {
    abort(std::move(ending));
  }
  void on_other(const datapath::Event& /*event*/) override {}

  [[nodiscard]] wire::QpName qp_of(datapath::Side side) const {
    return {hosts_[side].name, binds_[side].qp_number};
  }
  void announce();
  void announce_to(datapath::Side side);
  /// Makes way for a new flow between the same numbers.
  void leave_table();

  datapath::PerSide<wire::Bind> binds_;
  State state_ = State::building;
  /// Random, so that a datagram for an earlier owner of a QP's number is not taken.
  std::uint32_t qkey_;
  datapath::DatagramCircuit* lanes_ = nullptr;
  datapath::PerSide<bool> is_aimed_at_{};
};

}  // namespace ibrelay::kinds::tunnel
