#pragma once

#include <string>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// Renders a status in Prometheus's text format. docs/monitoring.md lists the metrics.
std::string to_metrics(const Json& status);

}  // namespace ibrelay::admin
