#include "config/client_servers.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "config/problems.hpp"

namespace ibrelay::config {
namespace {

std::string state_folder() {
  if (const char* given = std::getenv("STATE_DIRECTORY")) return given;
  const char* home = std::getenv("HOME");
  return home != nullptr && geteuid() != 0 ? std::string(home) + "/.local/state/ibrelay"
                                           : "/var/lib/ibrelay";
}

std::string_view without_port(std::string_view server) {
  return server.substr(0, server.rfind(':'));
}

}  // namespace

ClientServers ClientServers::read() {
  ClientServers recorded;
  recorded.path_ = state_folder() + "/client-servers";
  std::ifstream file(recorded.path_);
  if (!file && errno != ENOENT) {
    throw BadValue(fmt::format(
        "needs each backend's clients, and {} records them but cannot be read ({}); run ibrelay "
        "check as the relay's user",
        recorded.path_, std::generic_category().message(errno)));
  }
  for (std::string line; std::getline(file, line);) {
    std::string listener;
    std::string client;
    std::string server;
    if (!(std::istringstream(line) >> listener >> client >> server)) continue;
    // A subnet has no zone.
    if (const auto address = Address::from_numeric(client.substr(0, client.find('%')), 0)) {
      recorded.by_listener_[listener][*address] = server;
    }
  }
  return recorded;
}

std::vector<Subnet> ClientServers::clients_of(const Route& route, const Backend& backend) const {
  std::vector<Subnet> clients;
  const auto found = by_listener_.find(route.listen.to_string());
  if (found == by_listener_.end()) return clients;
  const std::string own = backend.endpoint.to_string();
  for (const auto& [client, server] : found->second) {
    // Tied routes reach one host on different ports, and whichever came first wrote the line.
    if (route.is_tied ? without_port(server) == without_port(own) : server == own) {
      clients.push_back({client, static_cast<unsigned>(8 * client.host_bytes().size())});
    }
  }
  return clients;
}

}  // namespace ibrelay::config
