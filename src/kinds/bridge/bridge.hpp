#pragma once

#include "control/session/session.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::kinds::bridge {

/// Repeats one fabric's multicast group on the other. Its "client" leg is the `listen` group.
class Bridge final : public control::Session {
 public:
  Bridge(Origin origin, control::Ticket ticket);

  void begin() override;
  void on(const cm::Event& event) override;
  void end(control::CloseReason reason) override { abort(std::move(reason)); }
  void abort(control::CloseReason reason) override;
  void lose_device(const std::string& device) override;
  void hand_over() override { abort({control::Reason::stopped, "a new engine has taken over"}); }

 private:
  enum class State : std::uint8_t { joining, open, over };

  [[nodiscard]] std::string_view state_name() const override;
  void on_fault(worker::Side side, control::CloseReason reason) override;
  void on_other(const worker::Event& /*event*/) override {}

  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == worker::Side::client ? 0U : 1U};
  }
  void build();
  void open(worker::DatagramCircuit& circuit);
  void watch_addresses(const worker::Circuit& circuit);

  State state_ = State::joining;
  worker::PerSide<cm::Joined> memberships_;
  worker::PerSide<ibrelay::Gid> own_gids_{};
};

}  // namespace ibrelay::kinds::bridge
