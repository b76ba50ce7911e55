#include "kinds/staged/client_servers.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "config/placement.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Route;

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

/// The file `client-servers`, in which release 0.1 recorded each NFS client's server. It is read
/// only to turn it into lists of `clients`. Each line has a listener, a client and a server, and a
/// later line replaces an earlier one.
class ClientServers {
 public:
  /// Reads it from where this user's relay wrote it. Throws BadValue if it is there but
  /// unreadable.
  static ClientServers read();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has_clients_of(const Route& route) const {
    return by_listener_.contains(route.listen.to_string());
  }
  [[nodiscard]] std::vector<config::Subnet> clients_of(const Route& route,
                                                       const config::Backend& backend) const;

 private:
  std::string path_;
  /// Each client's server, as ADDRESS:PORT.
  std::map<std::string, std::map<Address, std::string>> by_listener_;
};

ClientServers ClientServers::read() {
  ClientServers recorded;
  recorded.path_ = state_folder() + "/client-servers";
  std::ifstream file(recorded.path_);
  if (!file && errno != ENOENT) {
    throw config::BadValue(fmt::format(
        "needs each backend's clients, and {} records them but cannot be read ({}); run ibrelay "
        "check as the relay's user",
        recorded.path_, std::generic_category().message(errno)));
  }
  for (std::string line; std::getline(file, line);) {
    std::string listener;
    std::string client;
    std::string server;
    if (!(std::istringstream(line) >> listener >> client >> server)) continue;
    // Drop the IPv6 zone, which a subnet cannot have.
    if (const auto address = Address::from_numeric(client.substr(0, client.find('%')), 0)) {
      recorded.by_listener_[listener][*address] = server;
    }
  }
  return recorded;
}

std::vector<config::Subnet> ClientServers::clients_of(const Route& route,
                                                      const config::Backend& backend) const {
  std::vector<config::Subnet> clients;
  const auto found = by_listener_.find(route.listen.to_string());
  if (found == by_listener_.end()) return clients;
  const std::string own = backend.endpoint.to_string();
  for (const auto& [client, server] : found->second) {
    // Ignore the port for tied routes. They reach one host on different ports, and the line has the
    // port of whichever route the client used first.
    if (route.is_tied ? without_port(server) == without_port(own) : server == own) {
      clients.push_back({client, static_cast<unsigned>(8 * client.host_bytes().size())});
    }
  }
  return clients;
}

/// Returns the YAML of the key `to`, with lists that keep each client on its recorded server.
std::string backends_with_clients(const Route& route, const ClientServers& recorded) {
  Route placed = route;
  for (config::Backend& backend : placed.backends) {
    backend.clients = recorded.clients_of(route, backend);
  }
  config::Backend& first = *std::ranges::find(placed.backends, false, &config::Backend::backup);
  for (const config::Subnet& subnet : route.allow) {
    const config::Backend* owner = backend_for(subnet.address, placed);
    const bool is_one_host = subnet.prefix_length == 8 * subnet.address.host_bytes().size();
    if (owner == nullptr || !is_one_host) first.clients.value().push_back(subnet);
  }
  Node to = config::show_list(placed.backends, [](const config::Backend& backend) {
    return show_map(config::backend_keys(), backend);
  });
  to.key = "to";
  std::string text;
  std::istringstream lines(config::emit_yaml({.kind = Node::Kind::map, .children = {to}}));
  for (std::string line; std::getline(lines, line);) text += "\n    " + line;
  return text;
}

}  // namespace

std::string explain_missing_lists(const Route& route, const Route& leader) {
  const ClientServers recorded = ClientServers::read();
  const std::string placement =
      recorded.has_clients_of(leader)
          ? fmt::format(
                "To keep the clients in {} where they are, and send all others to the "
                "first backend",
                recorded.path())
          : fmt::format("{} records no client of this route. To send them all to the first backend",
                        recorded.path());
  return fmt::format(
      "has several backends, and a client of protocol {} must never change its server; list each "
      "backend's clients, or set clustered: true if they are one server. {}, replace this "
      "route's to with:{}",
      route.protocol, placement, backends_with_clients(leader, recorded));
}

}  // namespace ibrelay::kinds::staged
