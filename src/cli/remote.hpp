#pragma once

#include <functional>
#include <string>

#include "admin/client/client.hpp"
#include "cli/command.hpp"

// What the subcommands that talk to a running relay share.
namespace ibrelay::cli {

using RemoteRun = std::function<int(const admin::Client&, const Arguments&)>;

/// Adds --admin-socket to a command, and connects `run` to that relay. If the relay reports bad
/// input, the exit status is exit_usage.
Command remote_command(Command command, RemoteRun run);

/// Returns --route, --backend and --client.
std::vector<Option> selection_options();
/// Returns a client of the socket that --admin-socket names, or else of the default socket.
admin::Client relay_named_by(const Arguments& arguments);
admin::Selection read_selection(const Arguments& arguments);
/// Describes a selection, as in "backend one of route disks" or "everything".
std::string describe(const admin::Selection& selection);
/// Names, on standard error, each engine that has not answered a request.
void warn_of_unresponsive(const std::vector<std::uint64_t>& engines);

}  // namespace ibrelay::cli
