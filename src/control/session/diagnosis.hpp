#pragma once

#include "config/config.hpp"
#include "control/status/status.hpp"
#include "worker/events.hpp"

namespace ibrelay::control {

/// Turns one connection's failed completions and QP events into close reasons.
struct Diagnosis {
  const config::Route& route;
  /// The connection's traffic so far, which can show what program it carries.
  const Totals& totals;

  [[nodiscard]] CloseReason of(const worker::Fault& fault) const;
  [[nodiscard]] CloseReason of(worker::Side side, ibv_event_type event) const;

 private:
  [[nodiscard]] CloseReason of_receive(worker::Side side, ibv_wc_status status) const;
  [[nodiscard]] CloseReason of_send(const worker::Fault& fault) const;
  [[nodiscard]] CloseReason of_one_sided(worker::Side side, bool is_guess) const;
  [[nodiscard]] bool looks_like_rping() const;
};

}  // namespace ibrelay::control
