#include "control/routing/homes.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace ibrelay::control {
namespace {

constexpr std::size_t most_homes = 200'000;

bool keeps_homes(const config::Route& route) {
  return route.clustered || affinity_of(route) == protocols::Affinity::strict;
}

/// Tied routes share their clients' homes.
std::string listener_of(const config::Route& route) {
  return route.tied_listen.empty() ? route.listen.to_string() : route.tied_listen;
}

/// Tied routes reach one host on different ports.
std::string_view without_port(std::string_view server) {
  return server.substr(0, server.rfind(':'));
}

}  // namespace

Homes::Homes(std::string path, os::Helper& file_helper, log::Log& log)
    : path_(std::move(path)), file_helper_(file_helper), log_(log) {
  std::ifstream file(path_);
  for (std::string line; std::getline(file, line);) {
    Key key;
    std::string server;
    if (std::istringstream(line) >> key.first >> key.second >> server) servers_[key] = server;
  }
}

const Backend* Homes::find(const Route& route, const Address& client) const {
  if (!keeps_homes(*route.settings)) return nullptr;
  const auto home = servers_.find({listener_of(*route.settings), client.host()});
  if (home == servers_.end()) return nullptr;
  const Backend* on_that_host = nullptr;
  for (const std::shared_ptr<Backend>& backend : route.backends) {
    const std::string server = backend->settings.endpoint.to_string();
    if (server == home->second) return backend.get();
    if (route.settings->is_tied && without_port(server) == without_port(home->second)) {
      on_that_host = backend.get();
    }
  }
  return on_that_host;
}

void Homes::note(const Route& route, const Address& client, const Backend& backend) {
  if (!keeps_homes(*route.settings) || find(route, client) == &backend) return;
  const Key key{listener_of(*route.settings), client.host()};
  if (servers_.size() >= most_homes && !servers_.contains(key)) return;
  const std::string& server = servers_[key] = backend.settings.endpoint.to_string();
  // A cluster's client may go anywhere after a restart, and its failovers would fill the file.
  if (!route.settings->clustered) store(fmt::format("{} {} {}\n", key.first, key.second, server));
}

void Homes::store(const std::string& line) {
  if (path_.empty()) return;
  const auto stored = std::make_shared<bool>();
  const auto append = [path = path_, line, stored] {
    std::error_code shows_below;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), shows_below);
    *stored = (std::ofstream(path, std::ios::app) << line << std::flush).good();
  };
  file_helper_.run(append, [this, stored] {
    if (*stored || std::exchange(has_warned_, true)) return;
    log_.warning(
        "cannot store clients' servers",
        {{"path", path_}, {"detail", "set STATE_DIRECTORY to a folder that it may write"}});
  });
}

std::string usual_homes_path() {
  std::string folder = "/var/lib/ibrelay";
  if (const char* given = std::getenv("STATE_DIRECTORY")) {
    folder = given;
  } else if (const char* home = std::getenv("HOME"); home != nullptr && geteuid() != 0) {
    folder = std::string(home) + "/.local/state/ibrelay";
  }
  return folder + "/client-servers";
}

}  // namespace ibrelay::control
