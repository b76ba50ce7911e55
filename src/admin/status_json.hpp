#pragma once

#include "admin/service.hpp"
#include "control/status/status.hpp"

namespace ibrelay::admin {

/// The status that docs/monitoring.md describes, for this process. It reads the ports' counters.
Json to_status_json(const control::Status& status, bool list_connections);

/// A histogram's bucket is named by the microseconds that its times are below.
std::string bucket_name(std::size_t bucket);

}  // namespace ibrelay::admin
