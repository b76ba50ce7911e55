#pragma once

#include <string>

#include "admin/service.hpp"

namespace ibrelay::admin {

/// A status in Prometheus's text format. docs/monitoring.md lists the metrics.
std::string to_metrics(const Json& status);

}  // namespace ibrelay::admin
