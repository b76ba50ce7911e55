#pragma once

#include <optional>

#include "datapath/ledger.hpp"

namespace ibrelay::datapath {

/// A worker as the control thread sees it.
class WorkerHandle {
 public:
  WorkerHandle(std::optional<os::Duration> spin, unsigned cpu)
      : worker_(spin), ledger_(worker_, cpu) {}

  /// The next report about a connection. Answers about CQs are settled on the way.
  std::optional<Report> next_report() {
    while (std::optional<Response> response = worker_.responses().receive()) {
      if (auto* report = std::get_if<Report>(&*response)) return std::move(*report);
      if (const auto* swept = std::get_if<SweepCq>(&*response)) ledger_.settle(*swept);
      if (const auto* dropped = std::get_if<DropCq>(&*response)) ledger_.settle(*dropped);
    }
    return std::nullopt;
  }

  Worker& worker() { return worker_; }
  Ledger& ledger() { return ledger_; }

 private:
  Worker worker_;
  Ledger ledger_;
};

}  // namespace ibrelay::datapath
