#pragma once

#include "control/routing/dial_plan.hpp"
#include "control/session/session.hpp"

namespace ibrelay::control {

/// A session that holds its client while it tries one backend after another, and rejects it if none
/// will do. It chooses the backends, divides connect_timeout among them, and decides which failures
/// count against them. A subclass makes each attempt, through rdma_cm or a socket.
class DialledSession : public Session {
 protected:
  DialledSession(Origin origin, Ticket ticket, const LegAddresses& client);

  /// Starts an attempt, which ends in backend_accepted(), attempt_failed() or abandon_attempt().
  virtual void dial(const Address& target) = 0;
  /// Cancels the attempt that is under way, and calls `then` when the next one can start.
  virtual void cancel_attempt(std::function<void()> then) = 0;
  /// Why the client cannot be taken to this address at all, if it cannot.
  [[nodiscard]] virtual std::optional<CloseReason> check_target(const Address& target) const;
  /// Rejects the client.
  virtual void reject(CloseReason reason) { abort(std::move(reason)); }
  /// Rejects the client, because no backend or no time is left.
  virtual void give_up() { reject(plan_.failure()); }

  /// Tries the backends that list this subsystem, or all of them if it is empty.
  void dial_backends(const std::string& subsystem = {});
  void dial_next();
  /// Gives the attempt its share of the time that is left, and returns when that ends.
  os::TimePoint limit_attempt(os::Duration resend_interval = {});
  /// Limits a wait that is the relay's own, and not a backend's, only by the whole connect_timeout.
  void limit_whole_connect();

  void backend_accepted();
  /// Counts the failure against the backend, and goes on to the next.
  void attempt_failed(const std::string& why);
  /// Goes on to the next without blaming the backend.
  void abandon_attempt(const std::string& why, os::Duration pause = {});
  /// Tries this address again, without blaming the backend.
  void retry_attempt(const std::string& why, os::Duration pause = {});
  /// After binding the source failed with this errno value: returns true if a privileged port was
  /// the cause, in which case `source_` now has another port.
  bool try_other_port(int error);
  /// The source address could not be bound.
  void source_failed(const std::string& why);

  os::TimePoint deadline_;
  SourceChoice source_;
  DialPlan plan_;
};

}  // namespace ibrelay::control
