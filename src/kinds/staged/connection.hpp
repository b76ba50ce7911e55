#pragma once

#include "control/session/rc_session.hpp"

namespace ibrelay::kinds::staged {

/// A connection whose requests name client memory. A planned close finishes the requests in flight.
/// When a leg ends by itself, only replies are still delivered: the client will repeat its requests
/// elsewhere, and a write that was delivered late could overwrite a newer one.
class StagedSession final : public control::RcSession, public control::Group::Member {
 public:
  StagedSession(Origin origin, control::Ticket ticket, const cm::Requested& request);
  ~StagedSession() override;

 private:
  std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) override;
  /// The relay itself reads the client, however little the server reads.
  [[nodiscard]] std::uint8_t reads_of_client(cm::ReadDepths /*backend*/) const override {
    return request().depths.issued;
  }
  const char* review_accept(cm::PrivateData& data, cm::ReadDepths towards_client) override;
  void on_established() override;
  void on_other(const worker::Event& event) override;
  void on_leg_failure(worker::Side side, control::CloseReason reason) override;
  void finish_work() override { await_requests(now() + settings().close_timeout); }

  void end_with_group(const control::CloseReason& reason) override;
  [[nodiscard]] bool is_busy() const override;

  void await_requests(os::TimePoint deadline);
  void await_last_replies(os::TimePoint deadline);
  void on_identified(const worker::Identified& event);
  [[nodiscard]] control::Group* group_that_it_names() const;
  bool move_to(control::Group& other);
  void watch_backlog();

  std::optional<os::TimePoint> requests_finished_;
  os::Timer last_replies_timer_{services_.timers};
  os::Timer backlog_timer_{services_.timers};
  /// The log has said that a command is stuck, and not yet that none is.
  bool is_stuck_ = false;
};

}  // namespace ibrelay::kinds::staged
