#pragma once

#include <deque>

#include "control/routing/admission.hpp"
#include "control/routing/source_choice.hpp"

namespace ibrelay::control {

/// The addresses that one client's connect may go to, in order.
class DialPlan {
 public:
  struct Target {
    std::shared_ptr<Backend> backend;
    Address address;
  };

  DialPlan() = default;
  /// If `subsystem` is given, the backends that list only other subsystems are left out.
  DialPlan(const Ticket& ticket, const Address& client, const SourceChoice& source,
           os::TimePoint now, std::string_view subsystem = {});

  [[nodiscard]] bool empty() const { return targets_.empty(); }
  Target take();
  void put_back(Target target) { targets_.push_front(std::move(target)); }
  /// Returns the deadline for the target that was just taken, which gets an equal share of the time
  /// that is left. If the other targets can spare the time, the share is longer than
  /// `resend_interval`, so that one lost packet does not fail a backend.
  [[nodiscard]] os::TimePoint attempt_deadline(os::TimePoint now, os::TimePoint deadline,
                                               os::Duration resend_interval = {}) const;
  [[nodiscard]] bool has_more_of(const Backend& backend) const {
    return !targets_.empty() && targets_.front().backend.get() == &backend;
  }

  void note_failure(CloseReason reason) { last_failure_ = std::move(reason); }
  void note_unreachable(const Address& address, std::string_view why);
  /// Why the client is turned away, once no target or no time is left.
  [[nodiscard]] CloseReason failure() const;

  /// The first lookup of some backend's name has not finished yet.
  bool awaits_names = false;
  /// Every backend that this client could use is being drained.
  bool all_draining = false;

 private:
  std::deque<Target> targets_;
  std::optional<CloseReason> last_failure_;
};

/// The reason for rejecting a client whose time ran out while it waited for the relay, and not for
/// a backend.
CloseReason relay_was_busy();

}  // namespace ibrelay::control
