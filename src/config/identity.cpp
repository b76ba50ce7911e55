#include "config/identity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "config/addresses.hpp"
#include "config/source_rules.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

/// This machine's first address in the same subnet as `host`, with the length of its prefix.
std::optional<Subnet> interface_towards(const Endpoint& host) {
  for (const Subnet& own : host.address ? interface_subnets() : std::vector<Subnet>()) {
    if (is_within(*host.address, own)) return own;
  }
  return std::nullopt;
}

/// The subnet that the listener's clients are most likely in.
std::string likely_clients(const Endpoint& listen) {
  if (!listen.address || is_wildcard(listen)) return "SUBNET";
  const unsigned usual_length = listen.address->family() == AF_INET ? 24 : 64;
  const std::optional<Subnet> own = interface_towards(listen);
  return format_subnet(subnet_around(*listen.address, own ? own->prefix_length : usual_length));
}

/// Whether each allowed client is denied, or is among the clients of some rule.
bool has_rule_for_every_client(const Route& route) {
  std::vector<Subnet> parts = route.deny;
  for (const SourceRule& rule : route.source_rules) parts.push_back(rule.clients);
  return !route.allow.empty() &&
         std::ranges::all_of(route.allow, [&](const Subnet& each) { return covers(parts, each); });
}

std::string source_for(const Address& client, const Route& route, const Backend& backend) {
  if (const std::optional<Address> mapped = mapped_source(route, client)) return mapped->host();
  return backend.source ? backend.source->host : "auto";
}

/// One client of each subnet that the route names, which is where its treatment of them changes.
std::vector<Address> sample_clients(const Route& route) {
  std::vector<Address> clients;
  for (const Subnet& subnet : route.allow) clients.push_back(subnet.address);
  for (const SourceRule& rule : route.source_rules) clients.push_back(rule.clients.address);
  return clients;
}

struct Path {
  const Route* route;
  const Backend* backend;
};

/// Throws BadValue if the server of both paths would take one client for two, or two for one.
void compare_identities(Path one, Path other) {
  for (const Address& client : sample_clients(*one.route)) {
    if (!is_allowed(client, *one.route)) continue;
    const std::string source = source_for(client, *one.route, *one.backend);
    const std::string other_source = source_for(client, *other.route, *other.backend);
    if (is_allowed(client, *other.route) && source != other_source) {
      throw BadValue(fmt::format(
          "routes {} and {} show client {} to this server as {} and as {}, but a Linux client "
          "shares one connection among its mounts, so each would have the rights of the first; "
          "give it one source on both",
          quote(one.route->name), quote(other.route->name), client.host(), source, other_source));
    }
    if (!one.route->nfs3 || !other.route->nfs3 || !has_own_source(*one.route, client)) continue;
    const auto twin = client_behind(*other.route, mapped_source(*one.route, client).value());
    if (twin && twin != client) {
      throw BadValue(fmt::format(
          "routes {} and {} show clients {} and {} to this server as {}, so they would share their "
          "locks; give them ranges that do not overlap",
          quote(one.route->name), quote(other.route->name), client.host(), twin->host(), source));
    }
  }
}

}  // namespace

void check_has_allow(const Node& node, const Route& route, Problems& problems) {
  if (node.find("allow") != nullptr || route.listen.host.empty()) return;
  report_missing(node,
                 {.name = "allow",
                  .expected = "the subnets that may connect, since the server cannot tell the "
                              "relay's clients apart. To admit those beside this listener, " +
                              line_to_add(node, "allow", likely_clients(route.listen))},
                 problems);
}

void check_has_source(const Node& node, const Route& route, Problems& problems) {
  const auto lacking =
      std::ranges::find_if(route.backends, [](const Backend& each) { return !each.source; });
  if (lacking == route.backends.end() || has_rule_for_every_client(route)) return;
  const std::optional<Subnet> own = interface_towards(lacking->endpoint);
  const std::string address = own ? own->address.host() : "ADDRESS";
  const std::string why = fmt::format(
      "the address of this machine that the server is to see, since it gives every client the "
      "rights of that address. Check what the server exports to {}, and ",
      address);
  if (const Node* source = node.find("source")) {
    // Without `allow`, which is reported too, no rules would be enough.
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
  std::map<std::string, std::vector<Path>> by_server;
  for (const Route* route : routes) {
    for (const Backend& backend : route->backends) {
      std::vector<Path>& earlier = by_server[backend.endpoint.host];
      problems.attempt(backend.endpoint.origin, [&] {
        for (const Path& path : earlier) {
          if (path.route == route) continue;
          compare_identities(path, {route, &backend});
          compare_identities({route, &backend}, path);
        }
      });
      earlier.push_back({route, &backend});
    }
  }
}

bool has_own_source(const Route& route, const Address& client) {
  const std::optional<Address> source = mapped_source(route, client);
  return source && client_behind(route, *source).has_value();
}

bool maps_clients_one_to_one(const Route& route) {
  std::vector<Subnet> ranges;
  for (const SourceRule& rule : route.source_rules) {
    const auto has_its_clients = [&](const Subnet& each) { return overlap(each, rule.clients); };
    const auto shares_its_range = [&](const Subnet& each) { return overlap(each, rule.addresses); };
    if (std::ranges::none_of(route.allow, has_its_clients)) continue;
    if (!is_one_to_one(rule) || std::ranges::any_of(ranges, shares_its_range)) return false;
    ranges.push_back(rule.addresses);
  }
  return has_rule_for_every_client(route);
}

bool is_allowed(const Address& client, const Route& route) {
  const auto matches = [&](const Subnet& subnet) { return is_within(client, subnet); };
  return std::ranges::none_of(route.deny, matches) &&
         (route.allow.empty() || std::ranges::any_of(route.allow, matches));
}

}  // namespace ibrelay::config
