#pragma once

#include <optional>

#include "admin/protocol/selection.hpp"
#include "admin/protocol/service.hpp"
#include "base/os/clock.hpp"
#include "config/load.hpp"
#include "control/drains.hpp"

// Builds and parses the requests that all Services share. Bad input throws std::invalid_argument.
namespace ibrelay::admin {

std::string command_of(const Json& request);
Json request_about(std::string_view command, const Selection& what);
/// Builds a drain request for this target.
Json drain_request(const control::DrainTarget& target);
/// Returns the configuration's path and flags, for the reply to "settings".
Json origin_json(const config::Source& source);
control::DrainTarget target_of(const Json& request);
std::optional<os::Duration> deadline_of(const Json& request);
/// Reads the file of `source` as it is now, for a reload, and keeps the flags.
config::Source read_again(const config::Source& source);
[[noreturn]] void refuse_command(const std::string& command);

}  // namespace ibrelay::admin
