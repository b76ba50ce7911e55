#pragma once

#include "admin/service.hpp"
#include "control/status/status.hpp"

namespace ibrelay::admin {

/// The status that docs/monitoring.md describes, for this process. It reads the ports' counters.
Json to_status_json(const control::Status& status, bool list_connections);

}  // namespace ibrelay::admin
