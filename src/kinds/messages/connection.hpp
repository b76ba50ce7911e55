#pragma once

#include "control/session/rc_session.hpp"

namespace ibrelay::kinds::messages {

/// A connection whose sends cross as they are. When one leg ends, the messages that arrived on it
/// are still delivered to the other.
class MessageConnection final : public control::RcSession {
 public:
  using RcSession::RcSession;

 private:
  std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) override;
  [[nodiscard]] std::uint8_t reads_of_client(cm::ReadDepths backend) const override {
    return backend.served;
  }
  void on_established() override;
  void on_leg_failure(worker::Side side, control::CloseReason reason) override;
  void finish_work() override { await_quiet(UINT64_MAX, now()); }

  void await_quiet(std::uint64_t last_activity, os::TimePoint last_progress);
  void close(worker::Side ended);
  void await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress);
  void time_out();

  /// The first leg to end. While accepting, only the server's is remembered here.
  std::optional<worker::Side> ended_;
};

}  // namespace ibrelay::kinds::messages
