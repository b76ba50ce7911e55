#pragma once

#include <functional>
#include <string>

#include "admin/client.hpp"
#include "cli/command.hpp"

// What the subcommands that talk to a running relay share.
namespace ibrelay::cli {

using RemoteRun = std::function<int(const admin::Client&, const Arguments&)>;

/// Adds the options that find the relay. What the relay calls bad input gives exit_usage.
Command remote_command(Command command, RemoteRun run);

/// --route and --backend.
std::vector<Option> selection_options();
/// The relay that --admin-socket names, or else the usual one.
admin::Client relay_named_by(const Arguments& arguments);
admin::Selection read_selection(const Arguments& arguments);
/// "backend one of route disks", or "everything".
std::string describe(const admin::Selection& selection);
/// Names, on standard error, each engine that has not answered a request.
void warn_of_unresponsive(const std::vector<std::uint64_t>& engines);

}  // namespace ibrelay::cli
