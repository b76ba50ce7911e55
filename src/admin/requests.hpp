#pragma once

#include <optional>

#include "admin/selection.hpp"
#include "admin/service.hpp"
#include "base/os/clock.hpp"
#include "config/load.hpp"
#include "control/drains.hpp"

// What every Service does alike with a request. Bad input throws std::invalid_argument.
namespace ibrelay::admin {

std::string command_of(const Json& request);
Json request_about(std::string_view command, const Selection& what);
/// The drain request that has this target.
Json drain_request(const control::DrainTarget& target);
/// Where the settings came from, for the reply to "settings".
Json origin_json(const config::Source& source);
control::DrainTarget target_of(const Json& request);
std::optional<os::Duration> deadline_of(const Json& request);
/// Reads the file of `source` as it is now, for a reload, and keeps the flags.
config::Source read_again(const config::Source& source);
[[noreturn]] void refuse_command(const std::string& command);

}  // namespace ibrelay::admin
