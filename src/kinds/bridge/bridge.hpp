#pragma once

#include "control/session/session.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::kinds::bridge {

/// Repeats one fabric's multicast group on the other. Its "client" leg is the `listen` group.
class Bridge final : public control::Session {
 public:
  Bridge(Origin origin, control::Ticket ticket);

  void on(const cm::Event& event) override;
  void hand_over() override { abort({control::Reason::stopped, "a new engine has taken over"}); }

 private:
  void start() override;
  void tear_down() override;
  /// A bridge has no client to reject. Its route shows why it could not start.
  [[nodiscard]] bool is_rejection(const control::CloseReason& /*reason*/) const override {
    return false;
  }

  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == worker::Side::client ? 0U : 1U};
  }
  std::unique_ptr<worker::Circuit> make_circuit();
  void open();
  void watch_addresses();

  worker::DatagramCircuit* lanes_ = nullptr;
  worker::PerSide<cm::Joined> memberships_;
  worker::PerSide<ibrelay::Gid> own_gids_{};
};

}  // namespace ibrelay::kinds::bridge
