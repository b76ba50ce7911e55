#pragma once

#include "admin/protocol/service.hpp"
#include "control/status/status.hpp"

namespace ibrelay::admin {

/// Returns this process's status as docs/monitoring.md describes it, except for the fields that
/// SlowSideDetector adds. It reads the ports' counters from sysfs.
Json to_status_json(const control::Status& status, bool list_connections);

/// Names a histogram bucket by its exclusive upper bound in microseconds, or "more" for the last.
std::string bucket_name(std::size_t bucket);

}  // namespace ibrelay::admin
