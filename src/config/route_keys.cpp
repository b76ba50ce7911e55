#include <fmt/format.h>

#include <algorithm>

#include "config/addresses.hpp"
#include "config/check_keys.hpp"
#include "config/placement.hpp"
#include "config/presets.hpp"
#include "config/shared_keys.hpp"
#include "config/source_rules.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_backends = 64;
constexpr std::size_t max_name = 300;
constexpr std::string_view endpoint_form =
    "an address such as 192.0.2.1:7471, or in quotes \"[2001:db8::1]:7471\"";

Endpoint read_endpoint(const Node& node, std::uint16_t default_port) {
  Endpoint endpoint = parse_endpoint(text_of(node, endpoint_form), default_port);
  endpoint.origin = node.origin;
  return endpoint;
}

std::uint16_t default_port_of(const Route& route) {
  // An unknown protocol might have a default port, so a missing port is not reported.
  return route.kind != nullptr ? route.kind->default_port(route) : 1;
}

std::string why_no_address_keys(const Route& route) {
  return std::string(route.kind != nullptr ? route.kind->why_no_address_keys() : "");
}

Key<Route> listen_key() {
  return {{"listen", "The address that clients dial. `0.0.0.0` and `[::]` mean every RDMA port",
           "ADDRESS:PORT", std::string(endpoint_form), true},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            route.listen = read_endpoint(node, default_port_of(route));
            choose_kind_by_listen(route);
          },
          [](const Route& route) { return Node::scalar(route.listen.to_string()); },
          why_no_address_keys};
}

void read_backend(const Node& node, Route& route, Problems& problems) {
  Backend backend{.endpoint = {.port = default_port_of(route)}};
  if (node.kind == Node::Kind::map) {
    if (!read_map(node, backend_keys(), backend, problems)) return;
  } else {
    backend.endpoint = read_endpoint(node, backend.endpoint.port);
  }
  if (const std::string why = why_not_checkable(route); backend.check && !why.empty()) {
    throw BadValue(why);
  }
  if (backend.name.empty()) backend.name = backend.endpoint.to_string();
  if (std::ranges::count(route.backends, backend.name, &Backend::name) > 0) {
    throw BadValue(
        fmt::format("this route already has a backend {}; remove one, or name them apart",
                    quote(backend.name)));
  }
  route.backends.push_back(std::move(backend));
}

void check_subsystems(const Route& route) {
  const auto lists_none = [](const Backend& backend) { return backend.subsystems.empty(); };
  if (route.kind == nullptr || std::ranges::all_of(route.backends, lists_none)) return;
  if (!route.kind->has_subsystems(route)) {
    throw BadValue(
        fmt::format("subsystems means nothing for protocol {}; remove it, or use protocol nvme-of",
                    route.protocol));
  }
  if (const auto odd = std::ranges::find_if(route.backends, lists_none);
      odd != route.backends.end()) {
    throw BadValue(fmt::format(
        "backend {} lists no subsystems; list them for every backend, or none", quote(odd->name)));
  }
}

void read_backends(const Node& node, Route& route, Problems& problems) {
  const auto items = items_of(node, max_backends);
  if (items.empty()) throw BadValue(fmt::format("has no value; give {}", endpoint_form));
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] { read_backend(item, route, problems); });
  }
  if (route.backends.size() != items.size()) return;
  check_subsystems(route);
  if (std::ranges::all_of(route.backends, &Backend::backup)) {
    throw BadValue("every backend is a backup; at least one must not be");
  }
}

Node show_backends(const Route& route) {
  return show_list(route.backends,
                   [](const Backend& backend) { return show_map(backend_keys(), backend); });
}

Syntax<std::optional<std::uint64_t>> memory_size() {
  return or_word("off", size_between(4096, 1ULL << 46));
}

/// Removes the flag of a key that matters only among several routes, since flags define just one.
Key<Route> without_flag(Key<Route> key) {
  key.info.placeholder = {};
  return key;
}

Key<Route> service_level_key() {
  Key<Route> key =
      field<Route>("service_level", &Route::service_level, or_word("auto", number_between(0, 15)),
                   "The InfiniBand service level at which the relay sends. `auto` is the path's");
  key.info.rdma_only = true;
  return key;
}

/// The keys of a backend on every kind of route.
Keys<Backend> common_backend_keys() {
  return {
      {{.name = "address",
        .help = "The server's address or host name, and its port",
        .expected = std::string(endpoint_form),
        .required = true},
       // The caller has put the protocol's default port in the endpoint.
       [](const Node& node, Backend& backend, Problems& /*problems*/) {
         backend.endpoint = read_endpoint(node, backend.endpoint.port);
       },
       [](const Backend& backend) { return Node::scalar(backend.endpoint.to_string()); }},
      with_default_text("its address",
                        field<Backend>("name", &Backend::name, text_up_to(max_name, "TEXT"),
                                       "The backend's name in logs, status and commands")),
      {{.name = "source",
        .help = "The address from which the relay dials this backend",
        .expected = std::string(source_form),
        .default_text = "the route's"},
       [](const Node& node, Backend& backend, Problems& /*problems*/) {
         backend.source = read_source_address(node);
       },
       [](const Backend& backend) {
         return Node::scalar(backend.source ? backend.source->host : "auto");
       }},
      field<Backend>(
          "backup", &Backend::backup, true_or_false(),
          "Whether the backend is used only while every other backend is down or drained"),
      field<Backend>("weight", &Backend::weight, number_between(1, 256),
                     "The backend's share of new clients, relative to the other backends"),
      backend_check_key(),
      clients_key(),
  };
}

/// Whether the route names no protocol, and yet has a key that only another protocol takes.
bool lacks_protocol(const Node& node, const Route& route) {
  const auto is_foreign = [&](const Key<Route>& key) {
    return node.find(key.info.name) != nullptr && !key.applies_to(route);
  };
  return node.find("protocol") == nullptr && std::ranges::any_of(route_keys(), is_foreign);
}

/// Reports the keys that the route's protocol requires and that the route lacks.
void require_route_keys(const Node& node, const Route& route, Problems& problems) {
  if (lacks_protocol(node, route)) return;
  for (const Key<Route>& key : common_route_keys()) {
    if (key.info.required && key.applies_to(route) && node.find(key.info.name) == nullptr) {
      report_missing(node, key.info, problems);
    }
  }
  route.kind->require_keys(node, route, problems);
}

void check_route_values(const Node& node, const Route& route, Problems& problems) {
  route.kind->check(node, route, problems);
  if (route.memory_limit && route.memory_reserve > route.memory_limit) {
    problems.add(node.find("memory_reserve")->origin,
                 "is more than this route's memory_limit; lower the one or raise the other");
  }
}

}  // namespace

const Keys<Backend>& backend_keys() {
  static const Keys<Backend> keys = [] {
    Keys<Backend> all = common_backend_keys();
    for (const RouteKind* kind : route_kinds()) {
      std::ranges::move(kind->backend_keys(), std::back_inserter(all));
    }
    return all;
  }();
  return keys;
}

const Keys<Route>& common_route_keys() {
  static const Keys<Route> keys{
      with_default_text("the `listen` address",
                        field<Route>("name", &Route::name, text_up_to(max_name, "TEXT"),
                                     "The route's name in logs, status and commands")),
      protocol_key(),
      listen_key(),
      {{.name = "to",
        .help = "A backend, as an address or as a map such as `{address: ..., backup: true}`. A "
                "route may list up to 64",
        .placeholder = "ADDRESS:PORT",
        .expected = std::string(endpoint_form),
        .required = true,
        .list = true,
        .map_keys = describe_map(backend_keys())},
       read_backends,
       show_backends,
       why_no_address_keys},
      {{.name = "source",
        .help = "The address from which the relay dials backends, or a rule such as `{clients: "
                "SUBNET, address: ADDRESS}`. `auto` asks the routing table. An `nfs` route and a "
                "bridge do not allow `auto`",
        .placeholder = "ADDRESS",
        .expected = std::string(source_form),
        .list = true,
        .map_keys = describe_map(source_rule_keys()),
        .default_text = "`auto`"},
       read_sources,
       show_source_rules,
       why_no_address_keys},
      route_check_key(),
      field<Route>("type_of_service", &Route::type_of_service,
                   or_word("auto", number_between(0, UINT8_MAX)),
                   "The type of service, which selects the lossless class on RoCE. It is the DSCP "
                   "times 4, plus the ECN bits. `auto` copies the client's"),
      service_level_key(),
      field<Route>(
          "connect_timeout", &Route::connect_timeout, duration_between(1ms, 60s),
          "How long a client may wait for its connection, over all the backends that are tried"),
      without_flag(
          field<Route>("memory_limit", &Route::memory_limit, memory_size(),
                       "The most memory that this route's connections may use. It has no flag")),
      without_flag(field<Route>(
          "memory_reserve", &Route::memory_reserve, memory_size(),
          "Memory that is kept for this route, and that no other route may take. It has no flag")),
  };
  return keys;
}

const Keys<Route>& route_keys() {
  static const Keys<Route> keys = joined({common_route_keys(), preset_keys()});
  return keys;
}

std::optional<Route> read_route(const Node& node, Problems& problems) {
  const std::size_t earlier_problems = problems.count();
  Route route = default_route();
  if (has_misspelling_of(node, "protocol")) route.kind = nullptr;
  const bool is_readable = read_map(node, route_keys(), route, problems);
  if (route.kind == nullptr) return std::nullopt;
  for (Backend& backend : route.backends) {
    if (!backend.check && route.kind->is_checked_by_default(route)) backend.check.emplace();
  }
  require_route_keys(node, route, problems);
  if (route.listen.host.empty()) return std::nullopt;
  if (is_readable) check_route_values(node, route, problems);
  route.has_problem = problems.count() != earlier_problems;
  if (route.name.empty()) {
    // The other port spaces get a suffix, since a reliable route may have the same address and
    // port.
    route.name = route.listen.to_string();
    if (route.kind->port_space() > PortSpace::reliable)
      route.name.append("/").append(route.protocol);
  }
  return route;
}

Node show_route(const Route& route) { return show_map(route_keys(), route); }

}  // namespace ibrelay::config
