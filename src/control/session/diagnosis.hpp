#pragma once

#include "config/config.hpp"
#include "control/status/status.hpp"
#include "datapath/mail.hpp"

namespace ibrelay::control {

/// Puts faults into words for one connection.
struct Diagnosis {
  const config::Route& route;
  /// The connection's traffic so far, which can show what program it carries.
  const Totals& totals;

  [[nodiscard]] Ending of(const datapath::Fault& fault) const;
  [[nodiscard]] Ending of(datapath::Side side, ibv_event_type event) const;

 private:
  [[nodiscard]] Ending of_receive(datapath::Side side, ibv_wc_status status) const;
  [[nodiscard]] Ending of_send(const datapath::Fault& fault) const;
  [[nodiscard]] Ending of_one_sided(datapath::Side side, bool is_guess) const;
  [[nodiscard]] bool looks_like_rping() const;
};

}  // namespace ibrelay::control
