#pragma once

#include "control/session/rc_session.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::kinds::staged {

/// A connection whose requests name client memory. A planned close finishes the requests in flight.
/// When a leg ends by itself, only replies are still delivered: the client will repeat its requests
/// elsewhere, and a write that was delivered late could overwrite a newer one.
class StagedSession : public control::RcSession,
                      public control::Group::Member,
                      worker::StagedConnection::Observer {
 public:
  StagedSession(Origin origin, control::Ticket ticket, const cm::Requested& request);
  ~StagedSession() override;

  [[nodiscard]] const std::optional<protocols::Identity>& identity() const { return identity_; }

 protected:
  void on_established() override;
  /// The client has said who it is, and `denial` is why the route refuses it, if it does.
  virtual void on_identity(std::optional<control::CloseReason> denial);

  const worker::StagedCircuit* staged_ = nullptr;

 private:
  std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) override;
  /// The relay itself reads the client, however little the server reads.
  [[nodiscard]] std::uint8_t reads_of_client(cm::ReadDepths /*backend*/) const override {
    return request().depths.issued;
  }
  const char* review_accept(cm::PrivateData& data, cm::ReadDepths towards_client) override;
  std::unique_ptr<control::Lease> make_lease(const control::Lease::Owner& owner) override;
  void on_leg_failure(worker::Side side, control::CloseReason reason) override;
  void finish_work() override { await_requests(now() + settings().close_timeout); }

  void end_with_group(const control::CloseReason& reason) override;
  [[nodiscard]] bool is_busy() const override;

  void await_requests(os::TimePoint deadline);
  void await_last_replies(os::TimePoint deadline);
  void on_group_id(std::uint32_t id) override;
  void on_followers_released() override;
  void on_spare_followers_limited(std::uint32_t count) override;
  void on_identified(const protocols::Identity& identity, const char* denial) override;
  void on_warning(const std::string& text, bool once) override {
    once ? warn_once(text) : warn(text);
  }
  void on_drained() override { requests_finished_ = now(); }

  void watch_backlog();

  std::optional<os::TimePoint> requests_finished_;
  os::Timer last_replies_timer_{services_.runtime.timers};
  os::Timer backlog_timer_{services_.runtime.timers};
  /// The log has said that a command is stuck, and not yet that none is.
  bool is_stuck_ = false;
};

}  // namespace ibrelay::kinds::staged
