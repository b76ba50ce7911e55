#pragma once

#include <optional>

#include "admin/service.hpp"
#include "config/load.hpp"
#include "os/clock.hpp"

// What every Service does alike with a request. Bad input throws std::invalid_argument.
namespace ibrelay::admin {

std::optional<os::Duration> deadline_of(const Json& request);
/// For a reload: the same file as it is now, with the same flags.
config::Source read_again(const config::Source& source);
[[noreturn]] void refuse_command(const std::string& command);

}  // namespace ibrelay::admin
