#include "kinds/staged/identity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/allow.hpp"
#include "config/source_rules.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Problems;
using config::Route;

namespace {

std::string source_for(const Address& client, const Route& route, const config::Backend& backend) {
  if (const std::optional<Address> mapped = mapped_source(route, client)) return mapped->host();
  return backend.source ? backend.source->host : "auto";
}

/// Returns one address from each subnet that the route names. Those are the points at which the
/// route's treatment of clients can change.
std::vector<Address> sample_clients(const Route& route) {
  std::vector<Address> clients;
  for (const config::Subnet& subnet : route.allow) clients.push_back(subnet.address);
  for (const config::SourceRule& rule : route.source_rules) clients.push_back(rule.clients.address);
  return clients;
}

struct RouteAndBackend {
  const Route* route;
  const config::Backend* backend;
};

/// Throws BadValue if the server that both routes reach would see this client of `one` as two.
void compare_sources(const Address& client, RouteAndBackend one, RouteAndBackend other) {
  const std::string source = source_for(client, *one.route, *one.backend);
  const std::string other_source = source_for(client, *other.route, *other.backend);
  if (source == other_source || !is_allowed(client, *other.route)) return;
  throw config::BadValue(fmt::format(
      "routes {} and {} show client {} to this server as {} and as {}, but a Linux client "
      "shares one connection among its mounts, so each would have the rights of the first; "
      "give it one source on both",
      config::quote(one.route->name), config::quote(other.route->name), client.host(), source,
      other_source));
}

/// Throws BadValue if `other` gives another client the source that `one` gives this client.
void compare_clients(const Address& client, const Address& source, const Route& one,
                     const Route& other) {
  const std::optional<Address> other_client = client_behind(other, source);
  if (!other_client || other_client == client) return;
  throw config::BadValue(fmt::format(
      "routes {} and {} show clients {} and {} to this server as {}, so they would share their "
      "locks; give them ranges that do not overlap",
      config::quote(one.name), config::quote(other.name), client.host(), other_client->host(),
      source.host()));
}

/// Finds the entries whose subnets contain an address, with one lookup for each prefix length.
class SubnetIndex {
 public:
  void add(const config::Subnet& subnet, std::size_t entry) {
    entries_[subnet.prefix_length][prefix_of(subnet.address, subnet.prefix_length)].push_back(
        entry);
  }

  [[nodiscard]] std::set<std::size_t> containing(const Address& address) const {
    std::set<std::size_t> found;
    for (const auto& [length, by_prefix] : entries_) {
      const auto match = by_prefix.find(prefix_of(address, length));
      if (match != by_prefix.end()) found.insert(match->second.begin(), match->second.end());
    }
    return found;
  }

 private:
  /// The bytes of a subnet's address, without its IPv6 zone.
  using Prefix = std::string;

  static Prefix prefix_of(const Address& address, unsigned length) {
    const config::Subnet subnet = config::subnet_around(address, length);
    const auto bytes = subnet.address.host_bytes();
    return {bytes.begin(), bytes.end()};
  }

  std::map<unsigned, std::map<Prefix, std::vector<std::size_t>>> entries_;
};

/// The ways in which routes reach one server. For each sample client, the first route that has it
/// is compared with the routes that could disagree. If all agree with that one, they also agree
/// with each other.
class ServerPaths {
 public:
  void add(RouteAndBackend path) {
    const Route& route = *path.route;
    for (const config::Subnet& subnet : route.allow) by_client_.add(subnet, paths_.size());
    if (settings_of(route).nfs3) {
      for (const config::SourceRule& rule : route.source_rules) {
        by_source_.add(rule.addresses, paths_.size());
      }
    }
    paths_.push_back(path);
  }

  void check(Problems& problems) {
    if (paths_.front().route == paths_.back().route) return;
    std::map<Address, const Route*> first_with_client;
    std::set<std::pair<Address, Address>> own_sources;
    for (std::size_t index = 0; index < paths_.size(); ++index) {
      const RouteAndBackend one = paths_[index];
      for (const Address& client : sample_clients(*one.route)) {
        if (!is_allowed(client, *one.route)) continue;
        if (first_with_client.try_emplace(client, one.route).first->second == one.route) {
          compare(index, by_client_.containing(client), problems,
                  [&](RouteAndBackend other) { compare_sources(client, one, other); });
        }
        if (!settings_of(*one.route).nfs3 || !has_own_source(*one.route, client)) continue;
        const Address source = mapped_source(*one.route, client).value();
        if (!own_sources.emplace(client, source).second) continue;
        compare(index, by_source_.containing(source), problems, [&](RouteAndBackend other) {
          compare_clients(client, source, *one.route, *other.route);
        });
      }
    }
  }

 private:
  /// A problem is reported at the later of the two backends, and each backend gets at most one.
  void compare(std::size_t one, const std::set<std::size_t>& others, Problems& problems,
               const auto& compare_with) {
    for (const std::size_t other : others) {
      const std::size_t later = std::max(one, other);
      if (paths_[other].route == paths_[one].route || reported_.contains(later)) continue;
      const config::Origin& origin = paths_[later].backend->endpoint.origin;
      if (!problems.attempt(origin, [&] { compare_with(paths_[other]); })) reported_.insert(later);
    }
  }

  std::vector<RouteAndBackend> paths_;
  SubnetIndex by_client_;
  SubnetIndex by_source_;
  std::set<std::size_t> reported_;
};

}  // namespace

void check_has_source(const Node& node, const Route& route, Problems& problems) {
  const auto lacking = std::ranges::find_if(
      route.backends, [](const config::Backend& each) { return !each.source; });
  if (lacking == route.backends.end() || has_rule_for_every_client(route)) return;
  const std::optional<config::Subnet> own = interface_towards(lacking->endpoint);
  const std::string address = own ? own->address.host() : "ADDRESS";
  const std::string why = fmt::format(
      "the address of this machine that the server is to see, since it gives every client the "
      "rights of that address. Check what the server exports to {}, and ",
      address);
  if (const Node* source = node.find("source")) {
    // A missing `allow` has been reported already, and without it no set of rules could be enough.
    if (route.allow.empty() && !route.source_rules.empty()) return;
    problems.add(source->origin,
                 fmt::format("leaves some allowed clients to the routing table; give {}{} it here",
                             why, route.source_rules.empty() ? "write" : "list"));
  } else {
    report_missing(node, {.name = "source", .expected = why + line_to_add(node, "source", address)},
                   problems);
  }
}

void check_one_identity_each(std::span<const Route* const> routes, Problems& problems) {
  std::map<std::string, ServerPaths> by_server;
  for (const Route* route : routes) {
    for (const config::Backend& backend : route->backends) {
      by_server[backend.endpoint.host].add({route, &backend});
    }
  }
  for (auto& [server, paths] : by_server) paths.check(problems);
}

}  // namespace ibrelay::kinds::staged
