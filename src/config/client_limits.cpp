#include "config/client_limits.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

constexpr std::string_view client_limits_name = "client_limits";
constexpr std::string_view limited_subnet_form = "an address, or a subnet such as 192.0.2.0/28";

Syntax<std::uint64_t> or_off(const Syntax<std::uint64_t>& syntax) {
  const auto optional = or_word("off", syntax);
  return {optional.placeholder, optional.expected,
          [optional](std::string_view text) -> std::optional<std::uint64_t> {
            const auto rate = optional.parse(text);
            return rate ? std::optional(rate->value_or(ClientLimit::off)) : std::nullopt;
          },
          [optional](std::uint64_t rate) {
            return optional.format(rate != ClientLimit::off ? std::optional(rate) : std::nullopt);
          }};
}

Key<ClientLimit> client_rate_key(std::string_view name, ClientLimit::Rate ClientLimit::*member,
                                 const Syntax<std::uint64_t>& syntax, std::string_view help) {
  return with_default_text<ClientLimit>(
      "that of a wider entry, or else the route's",
      {describe_key(name, syntax, help),
       [=](const Node& node, ClientLimit& limit, Problems& /*problems*/) {
         limit.*member = read_value(node, syntax);
       },
       [=](const ClientLimit& limit) {
         const ClientLimit::Rate& rate = limit.*member;
         return rate ? Node::scalar(syntax.format(*rate)) : Node();
       }});
}

void read_client_limit(const Node& node, Route& route, Problems& problems) {
  ClientLimit limit;
  if (!read_map(node, client_limit_keys(), limit, problems)) return;
  if (limit.clients.subnet.has_value() != limit.clients.host.empty()) {
    throw BadValue("needs either clients or host in each entry; give one of the two");
  }
  const std::string name = quote_if_odd(format_selector(limit.clients));
  if (!limit.max_bandwidth && !limit.max_rate) {
    throw BadValue(fmt::format("{} has no limit; give max_bandwidth, max_rate or both", name));
  }
  if (const std::string why = why_not_limitable(limit.clients, route); !why.empty()) {
    throw BadValue(why);
  }
  if (std::ranges::count(route.client_limits, limit.clients, &ClientLimit::clients) != 0) {
    throw BadValue(fmt::format("{} already has an entry; keep one", name));
  }
  route.client_limits.push_back(std::move(limit));
}

}  // namespace

Key<Route> client_limits_key() {
  return {
      {.name = client_limits_name,
       .help = "A limit for some clients, such as `{clients: SUBNET, max_bandwidth: 1Gbit}`. It "
               "takes the place of the route's limits for one client",
       .placeholder = "ENTRY",
       .expected = fmt::format("a list of up to {} maps", max_client_limits),
       .list = true,
       .map_keys = describe_map(client_limit_keys()),
       .map_only = true},
      [](const Node& node, Route& route, Problems& problems) {
        for (const Node& item : items_of(node, max_client_limits)) {
          problems.attempt(item.origin, [&] { read_client_limit(item, route, problems); });
        }
      },
      [](const Route& route) {
        return show_list(route.client_limits, [](const ClientLimit& limit) {
          return show_map(client_limit_keys(), limit);
        });
      }};
}

const Keys<ClientLimit>& client_limit_keys() {
  static const Keys<ClientLimit> keys{
      {{.name = "clients",
        .help = "The clients that the entry is for. Each address has the whole limit to itself",
        .expected = std::string(limited_subnet_form)},
       [](const Node& node, ClientLimit& limit, Problems& /*problems*/) {
         limit.clients.subnet = parse_subnet(text_of(node, limited_subnet_form));
       },
       [](const ClientLimit& limit) {
         return limit.clients.subnet ? Node::scalar(format_selector(limit.clients)) : Node();
       }},
      {{.name = "host",
        .help = "The NVMe host that the entry is for, in place of `clients`. All of the host's "
                "addresses share the limit",
        .expected = "an NQN"},
       [](const Node& node, ClientLimit& limit, Problems& /*problems*/) {
         limit.clients.host = parse_host_nqn(text_of(node, nqn_form));
       },
       [](const ClientLimit& limit) {
         return limit.clients.host.empty() ? Node() : Node::scalar(limit.clients.host);
       }},
      client_rate_key("max_bandwidth", &ClientLimit::max_bandwidth, client_bandwidth_syntax(),
                      "The most bandwidth for one such client, in both directions together"),
      client_rate_key("max_rate", &ClientLimit::max_rate, client_rate_syntax(),
                      "The most messages or commands in a second for one such client")};
  return keys;
}

Syntax<std::uint64_t> client_bandwidth_syntax() { return or_off(bandwidth_syntax()); }

Syntax<std::uint64_t> client_rate_syntax() { return or_off(rate_syntax()); }

std::string parse_host_nqn(std::string_view text) {
  std::string nqn = parse_nqn(text);
  if (Address::from_numeric(text.substr(0, text.find('/')), 0)) {
    throw BadValue(
        fmt::format("{} is an address, and not a host's NQN; give it as clients, or with --client",
                    quote(text)));
  }
  return nqn;
}

std::string format_selector(const ClientSelector& clients) {
  return clients.subnet ? format_subnet(*clients.subnet) : clients.host;
}

std::string why_not_limitable(const ClientSelector& clients, const Route& route) {
  const auto is_ours = [](const Key<Route>& key) { return key.info.name == client_limits_name; };
  if (!std::ranges::find_if(route_keys(), is_ours)->applies_to(route)) {
    return fmt::format("protocol {} has no rate limits", route.protocol);
  }
  if (clients.host.empty() || route.kind->has_subsystems(route)) return {};
  return fmt::format("the clients of protocol {} have no NQN; name them by address",
                     route.protocol);
}

bool selects(const ClientSelector& clients, const Address& address, std::string_view host) {
  if (clients.subnet) return is_within(address, *clients.subnet);
  return clients.host.empty() || clients.host == host;
}

bool contains(const ClientSelector& outer, const ClientSelector& inner) {
  if (outer.subnet) return inner.subnet && contains(*outer.subnet, *inner.subnet);
  return outer.host.empty() || outer.host == inner.host;
}

bool is_narrower(const ClientSelector& one, const ClientSelector& other) {
  return other.subnet && (!one.subnet || one.subnet->prefix_length > other.subnet->prefix_length);
}

const ClientLimit* find_limit(std::span<const ClientLimit> limits,
                              ClientLimit::Rate ClientLimit::*rate, const Address& address,
                              std::string_view host) {
  const ClientLimit* chosen = nullptr;
  for (const ClientLimit& limit : limits) {
    const bool is_closer = chosen == nullptr || is_narrower(limit.clients, chosen->clients);
    if (limit.*rate && is_closer && selects(limit.clients, address, host)) chosen = &limit;
  }
  return chosen;
}

void set_limit(std::vector<ClientLimit>& limits, const ClientLimit& limit) {
  const auto same = std::ranges::find(limits, limit.clients, &ClientLimit::clients);
  if (same != limits.end()) {
    if (limit.max_bandwidth) same->max_bandwidth = limit.max_bandwidth;
    if (limit.max_rate) same->max_rate = limit.max_rate;
  } else if (limits.size() < max_client_limits) {
    limits.push_back(limit);
  } else {
    throw std::invalid_argument(fmt::format(
        "{} limits are set, which is the most; clear some, or limit a subnet", max_client_limits));
  }
}

bool clear_limits(std::vector<ClientLimit>& limits, const ClientSelector& clients) {
  const auto is_covered = [&](const ClientLimit& each) { return contains(clients, each.clients); };
  return std::erase_if(limits, is_covered) != 0;
}

}  // namespace ibrelay::config
