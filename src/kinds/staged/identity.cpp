#include "kinds/staged/identity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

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

/// Throws BadValue if the server that both routes reach would see one client as two, or two clients
/// as one.
void compare_identities(RouteAndBackend one, RouteAndBackend other) {
  for (const Address& client : sample_clients(*one.route)) {
    if (!is_allowed(client, *one.route)) continue;
    const std::string source = source_for(client, *one.route, *one.backend);
    const std::string other_source = source_for(client, *other.route, *other.backend);
    if (is_allowed(client, *other.route) && source != other_source) {
      throw config::BadValue(fmt::format(
          "routes {} and {} show client {} to this server as {} and as {}, but a Linux client "
          "shares one connection among its mounts, so each would have the rights of the first; "
          "give it one source on both",
          config::quote(one.route->name), config::quote(other.route->name), client.host(), source,
          other_source));
    }
    if (!settings_of(*one.route).nfs3 || !settings_of(*other.route).nfs3 ||
        !has_own_source(*one.route, client))
      continue;
    const auto other_client =
        client_behind(*other.route, mapped_source(*one.route, client).value());
    if (other_client && other_client != client) {
      throw config::BadValue(fmt::format(
          "routes {} and {} show clients {} and {} to this server as {}, so they would share their "
          "locks; give them ranges that do not overlap",
          config::quote(one.route->name), config::quote(other.route->name), client.host(),
          other_client->host(), source));
    }
  }
}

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
  std::map<std::string, std::vector<RouteAndBackend>> by_server;
  for (const Route* route : routes) {
    for (const config::Backend& backend : route->backends) {
      std::vector<RouteAndBackend>& earlier = by_server[backend.endpoint.host];
      problems.attempt(backend.endpoint.origin, [&] {
        for (const RouteAndBackend& path : earlier) {
          if (path.route == route) continue;
          compare_identities(path, {route, &backend});
          compare_identities({route, &backend}, path);
        }
      });
      earlier.push_back({route, &backend});
    }
  }
}

}  // namespace ibrelay::kinds::staged
