#include "cli/remote.hpp"

#include <fmt/core.h>

#include "admin/server/socket_file.hpp"

namespace ibrelay::cli {

admin::Client relay_named_by(const Arguments& arguments) {
  const std::string path = arguments.text("--admin-socket").value_or("auto");
  if (path.empty()) throw UsageError("--admin-socket is empty; give a path");
  return admin::Client(path == "auto" ? admin::find_default_socket() : path);
}

Command remote_command(Command command, RemoteRun run) {
  command.options.push_back(
      {.name = "--admin-socket",
       .placeholder = "PATH",
       .help = "The relay's socket [this user's own, or else /run/ibrelay/admin.sock]"});
  command.run = [run = std::move(run)](const Arguments& arguments) {
    try {
      return run(relay_named_by(arguments), arguments);
    } catch (const std::invalid_argument& error) {
      throw UsageError(error.what());
    }
  };
  return command;
}

std::vector<Option> selection_options() {
  return {{.name = "--route", .placeholder = "NAME", .help = "Only this route"},
          {.name = "--backend",
           .placeholder = "NAME",
           .help = "Only this backend, in that route or in all"},
          {.name = "--client",
           .placeholder = "SUBNET",
           .help = "Only the clients with this address or in this subnet"}};
}

admin::Selection read_selection(const Arguments& arguments) {
  const auto name = [&](const std::string& option) {
    // A script's unset variable must not select everything.
    if (arguments.text(option) == "") throw UsageError(option + " is empty; give a name");
    return arguments.text(option).value_or("");
  };
  return {name("--route"), name("--backend"), name("--client")};
}

std::string describe(const admin::Selection& selection) {
  const std::string route = "route " + selection.route;
  if (!selection.client.empty()) {
    return "client " + selection.client + (selection.route.empty() ? "" : " on " + route);
  }
  if (selection.backend.empty()) return selection.route.empty() ? "everything" : route;
  return "backend " + selection.backend + (selection.route.empty() ? "" : " of " + route);
}

void warn_of_unresponsive(const std::vector<std::uint64_t>& engines) {
  std::fflush(stdout);
  for (const std::uint64_t pid : engines) {
    fmt::print(stderr,
               "engine {0} is not responding, and gets this request when it does; "
               "kill -KILL {0} ends it and its connections\n",
               pid);
  }
}

}  // namespace ibrelay::cli
