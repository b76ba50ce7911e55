#pragma once

#include "control/session/session.hpp"
#include "datapath/datagrams/datagram_circuit.hpp"

namespace ibrelay::kinds::bridge {

/// Repeats one fabric's multicast group on the other. Its "client" leg is the `listen` group.
class Bridge final : public control::Session {
 public:
  Bridge(Origin origin, control::Ticket ticket);

  void begin() override;
  void on(const cm::Event& event) override;
  void end(control::Ending ending) override { abort(std::move(ending)); }
  void abort(control::Ending ending) override;
  void lose_device(const std::string& device) override;
  void step_aside() override { abort({control::Reason::stopped, "a new engine has taken over"}); }

 private:
  enum class State : std::uint8_t { joining, open, over };

  [[nodiscard]] std::string_view state_name() const override;
  void on_fault(datapath::Side side, control::Ending ending) override;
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

}  // namespace ibrelay::kinds::bridge
