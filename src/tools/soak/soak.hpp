#pragma once

#include <cstdio>

#include "tools/soak/report.hpp"

namespace ibrelay::soak {

/// Runs checked traffic through a supervised relay, while it reloads the relay, upgrades it and
/// kills its engine. It ends at the first failure, or at SIGINT, SIGTERM or SIGHUP, which stay
/// blocked. It shows progress on one line of `terminal`, unless that is null.
Report run(const Settings& settings, std::FILE* terminal);

}  // namespace ibrelay::soak
