#pragma once

#include "control/session/rc_session.hpp"
#include "kinds/messages/task/message_circuit.hpp"
#include "kinds/messages/window_lease.hpp"

namespace ibrelay::kinds::messages {

/// A connection whose sends cross as they are. When one leg ends, the messages that arrived on it
/// are still delivered to the other.
class MessageSession final : public control::RcSession, worker::Lane::Observer {
 public:
  using RcSession::RcSession;

 private:
  std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) override;
  [[nodiscard]] std::uint8_t reads_of_client(cm::ReadDepths backend) const override {
    return backend.served;
  }
  std::unique_ptr<control::Lease> make_lease(const control::Lease::Owner& owner) override {
    return std::make_unique<WindowLease>(owner);
  }
  void on_established() override;
  void on_leg_failure(worker::Side side, control::CloseReason reason) override;
  void finish_work() override { await_quiet(UINT64_MAX, now()); }

  void await_quiet(std::uint64_t last_activity, os::TimePoint last_progress);
  void close(worker::Side ended);
  void on_leg_stopped() override;
  void on_leg_drained() override;
  void await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress);
  void time_out();

  /// The first leg to end. While accepting, only the server's is remembered here.
  std::optional<worker::Side> ended_;
  const worker::MessageCircuit* lanes_ = nullptr;
  /// How many of the two lanes have answered each step of the close.
  int stopped_lanes_ = 0;
  int drained_lanes_ = 0;
};

}  // namespace ibrelay::kinds::messages
