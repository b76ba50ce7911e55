#pragma once

#include "control/session/session.hpp"
#include "datapath/datagrams/datagram_circuit.hpp"

namespace ibrelay::control {

/// Repeats one fabric's multicast group on the other. Its "client" leg is the `listen` group.
class Bridge final : public Session {
 public:
  Bridge(Origin origin, Ticket ticket);

  void begin() override;
  void on(const cm::Event& event) override;
  void end(Ending ending) override { abort(std::move(ending)); }
  void abort(Ending ending) override;
  void lose_device(const std::string& device) override;

 private:
  enum class State : std::uint8_t { joining, open, over };

  [[nodiscard]] std::string_view state_name() const override;
  void on_fault(datapath::Side side, Ending ending) override;
  void on_other(const datapath::Event& /*event*/) override {}

  [[nodiscard]] cm::LegId leg_id(datapath::Side side) const {
    return {id_, side == datapath::Side::client ? 0U : 1U};
  }
  void build();
  void open(datapath::DatagramCircuit& circuit);
  void watch_addresses(const datapath::Circuit& circuit);

  State state_ = State::joining;
  datapath::PerSide<cm::Joined> memberships_;
  datapath::PerSide<datapath::Gid> own_gids_{};
};

/// Logs why a route has no bridge, unless that is what it logged last.
void note_bridge_failure(Route& route, const std::string& why, log::Log& log);

}  // namespace ibrelay::control
