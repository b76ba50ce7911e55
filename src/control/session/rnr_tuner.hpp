#pragma once

#include "base/os/timers.hpp"
#include "control/routing/admission.hpp"
#include "control/session/circuit_owner.hpp"
#include "control/session/qp_states.hpp"

namespace ibrelay::control {

/// The longest delay that `rnr_delay: auto` chooses.
inline constexpr os::Duration longest_auto_rnr_delay = std::chrono::microseconds(40960);

/// How long a sender without credit should pause: while the limits let a quarter of its window
/// through, so that it can still reach them.
os::Duration rnr_delay_under(const config::RateLimits& limits, std::uint32_t window,
                             std::uint64_t message_size);

/// Keeps a connection's RNR timers in step with its limits and the size of its messages.
/// A limit withholds credit for milliseconds, and a sender that tried again every 60 us meanwhile
/// would fill the wire with resends, until some were lost and its retries ran out.
class RnrTuner {
 public:
  RnrTuner(os::Timers& timers, const Ticket& ticket, const CircuitOwner& owner)
      : ticket_(ticket), owner_(owner), timer_(timers) {}

  /// Starts tuning, when the connection gets new limits. It does nothing if the route sets
  /// `rnr_delay`.
  void start(const config::RateLimits& limits);
  void stop() { timer_.cancel(); }

 private:
  void tune(os::Duration until_next);

  const Ticket& ticket_;
  const CircuitOwner& owner_;
  os::Timer timer_;
  config::RateLimits limits_;
  worker::PerSide<std::uint8_t> codes_{rnr_timer_code(std::nullopt), rnr_timer_code(std::nullopt)};
};

}  // namespace ibrelay::control
