#pragma once

#include <optional>

#include "worker/cq_allocator.hpp"

namespace ibrelay::worker {

/// A worker as the control thread sees it.
class WorkerHandle {
 public:
  WorkerHandle(std::optional<os::Duration> spin, unsigned cpu)
      : worker_(spin), cq_allocator_(worker_, cpu) {}

  /// The next report about a connection. Responses about CQs are passed to the allocator on the
  /// way.
  std::optional<Report> next_report() {
    while (std::optional<Response> response = worker_.responses().receive()) {
      if (auto* report = std::get_if<Report>(&*response)) return std::move(*report);
      if (const auto* swept = std::get_if<SweepCq>(&*response)) cq_allocator_.on_done(*swept);
      if (const auto* dropped = std::get_if<DropCq>(&*response)) cq_allocator_.on_done(*dropped);
    }
    return std::nullopt;
  }

  Worker& worker() { return worker_; }
  CqAllocator& cq_allocator() { return cq_allocator_; }

 private:
  Worker worker_;
  CqAllocator cq_allocator_;
};

}  // namespace ibrelay::worker
