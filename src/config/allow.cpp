#include "config/allow.hpp"

#include <algorithm>

#include "config/addresses.hpp"
#include "config/subnets.hpp"

namespace ibrelay::config {
namespace {

/// The subnet that the listener's clients are most likely in.
std::string likely_clients(const Endpoint& listen) {
  if (!listen.address || is_wildcard(listen)) return "SUBNET";
  const unsigned usual_length = listen.address->family() == AF_INET ? 24 : 64;
  const std::optional<Subnet> own = interface_towards(listen);
  return format_subnet(subnet_around(*listen.address, own ? own->prefix_length : usual_length));
}

}  // namespace

void check_has_allow(const Node& node, const Route& route, Problems& problems) {
  if (node.find("allow") != nullptr) return;
  report_missing(node,
                 {.name = "allow",
                  .expected = "the subnets that may connect, since the server cannot tell the "
                              "relay's clients apart. To admit those beside this listener, " +
                              line_to_add(node, "allow", likely_clients(route.listen))},
                 problems);
}

std::optional<std::string> why_denied(const Address& client, const Route& route) {
  const auto matches = [&](const Subnet& subnet) { return is_within(client, subnet); };
  if (const auto rule = std::ranges::find_if(route.deny, matches); rule != route.deny.end()) {
    return "deny lists " + format_subnet(*rule);
  }
  if (route.allow.empty() || std::ranges::any_of(route.allow, matches)) return std::nullopt;
  return "allow does not list " + client.host();
}

bool is_allowed(const Address& client, const Route& route) { return !why_denied(client, route); }

}  // namespace ibrelay::config
