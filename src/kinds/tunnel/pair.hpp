#pragma once

#include "datapath/tunnel/tunnel_circuit.hpp"
#include "kinds/tunnel/linked_session.hpp"
#include "kinds/tunnel/loans.hpp"

namespace ibrelay::kinds::tunnel {

/// Two programs' reliable QPs, from the moment at which each has named the other.
class Pair final : public LinkedSession {
 public:
  using Offers = datapath::PerSide<wire::Offer>;

  static datapath::TunnelCircuit::Shape shape_for(const Offers& offers, const config::Route& route);

  Pair(Origin origin, control::Ticket ticket, datapath::PerSide<Link*> links, const Offers& offers);

  void begin() override;
  void on(const cm::Event& /*event*/) override {}
  void end(control::Ending ending) override;
  void abort(control::Ending ending) override;
  void apply_shares() override;

  void on_ready(datapath::Side side);
  void on_sending(datapath::Side side, const wire::Sending& sending);
  void on_withdrawal(datapath::Side side) { lose_host(side, {departure_of(side)}); }

 private:
  enum class State : std::uint8_t { building, joined, winding_down, over };
  struct Direction {
    /// The sender's attributes, and whether its peer's QP is connected. A lane needs both.
    std::optional<wire::Sending> sending;
    bool target_is_ready = false;
    bool is_open = false;
    bool has_stopped = false;
    bool sender_was_told = false;
  };

  [[nodiscard]] std::string_view state_name() const override;
  void lose_host(datapath::Side side, const control::Ending& ending) override;
  void on_fault(datapath::Side side, control::Ending ending) override;
  void on_other(const datapath::Event& event) override;

  [[nodiscard]] wire::Path path_to(datapath::Side side) const;
  [[nodiscard]] std::uint8_t reads_towards(datapath::Side side, std::uint8_t served) const;
  void connect_qps();
  void open_if_ready(datapath::Side from);
  void on_stop(const datapath::LaneStopped& stop);
  void tell_end(datapath::Side side, ibv_wc_status status);
  void wind_down(control::Ending ending, os::Duration patience);

  Offers offers_;
  State state_ = State::building;
  std::uint32_t psn_;
  datapath::TunnelCircuit* tunnel_ = nullptr;
  datapath::PerSide<Direction> from_;
  os::TimePoint deadline_ = os::never;
  Loans loans_;
};

}  // namespace ibrelay::kinds::tunnel
