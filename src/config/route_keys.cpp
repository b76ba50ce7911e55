#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "config/addresses.hpp"
#include "config/key.hpp"
#include "config/route_kinds.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_backends = 64;
constexpr std::size_t max_subnets = 4096;
constexpr std::size_t max_name = 300;
constexpr std::uint64_t max_count = 1'000'000;
constexpr std::string_view endpoint_form =
    "an address such as 192.0.2.1:7471, or in quotes \"[2001:db8::1]:7471\"";
constexpr std::string_view source_form = "an address of this machine with no port, or auto";
constexpr std::string_view subnet_form = "a subnet such as 192.0.2.0/24";

// Addresses

Endpoint read_endpoint(const Node& node, std::uint16_t default_port) {
  Endpoint endpoint = parse_endpoint(text_of(node, endpoint_form), default_port);
  endpoint.origin = node.origin;
  return endpoint;
}

std::uint16_t default_port_of(const Route& route) {
  return route.adapter != nullptr ? route.adapter->default_port : 0;
}

std::optional<Endpoint> read_source(const Node& node) {
  const std::string_view text = text_of(node, source_form);
  if (is_word(text, "auto")) return std::nullopt;
  Endpoint source = parse_host(text);
  source.origin = node.origin;
  return source;
}

Key<Route> listen_key() {
  return {{"listen", "The address that clients dial; 0.0.0.0 is every RDMA port", "ADDRESS:PORT",
           std::string(endpoint_form), true},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            route.listen = read_endpoint(node, default_port_of(route));
          },
          [](const Route& route) { return Node::scalar(route.listen.to_string()); }};
}

void read_backend(const Node& node, Route& route, Problems& problems) {
  Backend backend{.endpoint = {.port = default_port_of(route)}};
  if (node.kind == Node::Kind::map) {
    read_map(node, backend_keys(), backend, problems);
  } else {
    backend.endpoint = read_endpoint(node, backend.endpoint.port);
  }
  if (backend.endpoint.host.empty()) return;
  if (backend.name.empty()) backend.name = backend.endpoint.to_string();
  if (std::ranges::count(route.backends, backend.name, &Backend::name) > 0) {
    throw BadValue(
        fmt::format("this route already has a backend {}; remove one, or name them apart",
                    quote(backend.name)));
  }
  route.backends.push_back(std::move(backend));
}

void read_backends(const Node& node, Route& route, Problems& problems) {
  const auto items = items_of(node, max_backends);
  if (items.empty()) throw BadValue(fmt::format("has no value; give {}", endpoint_form));
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] { read_backend(item, route, problems); });
  }
  if (route.backends.size() == items.size() &&
      std::ranges::all_of(route.backends, &Backend::backup)) {
    throw BadValue("every backend is a backup; at least one must not be");
  }
}

Node show_backends(const Route& route) {
  return show_list(route.backends,
                   [](const Backend& backend) { return show_map(backend_keys(), backend); });
}

/// The route's source is kept in each backend that has none of its own, and shown there.
Key<Route> source_key() {
  return {{"source", "The address from which to reach backends; auto asks the routing table",
           "ADDRESS", std::string(source_form)},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            const auto source = read_source(node);
            for (Backend& backend : route.backends) {
              if (!backend.source) backend.source = source;
            }
          },
          [](const Route& /*route*/) { return Node(); }};
}

Key<Route> listen_source_key() {
  return {{"listen_source", "The address from which to join the multicast group of listen",
           "ADDRESS", std::string(source_form)},
          [](const Node& node, Route& route, Problems& /*problems*/) {
            route.listen_source = read_source(node);
          },
          [](const Route& route) {
            return route.listen_source ? Node::scalar(route.listen_source->host) : Node();
          }};
}

Key<Route> subnets_key(std::string_view name, std::vector<Subnet> Route::*member,
                       std::string_view help) {
  return {{.name = name, .help = help, .placeholder = "SUBNET", .list = true},
          [member](const Node& node, Route& route, Problems& problems) {
            const auto items = items_of(node, max_subnets);
            if (items.empty() && member == &Route::allow) {
              throw BadValue("is empty; list some subnets, or remove it to allow every client");
            }
            for (const Node& item : items) {
              problems.attempt(item.origin, [&] {
                (route.*member).push_back(parse_subnet(text_of(item, subnet_form)));
              });
            }
          },
          [member](const Route& route) {
            return show_list(route.*member, [](const Subnet& subnet) {
              return Node::scalar(format_subnet(subnet));
            });
          }};
}

// The table, in parts

bool is_datagrams(const Route& route) { return route.datagrams; }
bool is_reliable(const Route& route) { return !route.datagrams; }
bool has_window(const Route& route) { return route.adapter == nullptr; }
bool is_messages(const Route& route) { return has_window(route) && is_reliable(route); }

template <typename Number>
Key<Route> staging_key(std::string_view name, Number protocols::Settings::*member,
                       const Syntax<std::uint64_t>& syntax, std::string_view help) {
  return only_for(
      [member](const Route& route) {
        return route.adapter != nullptr && route.adapter->defaults.*member != 0;
      },
      field<Route>(
          name, [member](auto& route) -> auto& { return route.staging.*member; }, syntax, help));
}

Keys<Route> path_keys() {
  return {
      field<Route>("name", &Route::name, text_up_to(max_name, "TEXT"),
                   "The route's name in logs and status; its listen address unless given"),
      protocol_key(),
      listen_key(),
      {{"to", "A backend, or one as '{address: ..., name: ..., source: ..., backup: true}'",
        "ADDRESS:PORT", std::string(endpoint_form), true, true},
       read_backends,
       show_backends},
      source_key(),
      unicast_only(field<Route>("balance", &Route::balance,
                                word_among({"round-robin", "least-connections", "client-address"}),
                                "How a backend is chosen")),
      field<Route>("type_of_service", &Route::type_of_service,
                   or_word("auto", number_between(0, UINT8_MAX)),
                   "The type-of-service byte, which selects a lossless class on RoCE"),
  };
}

Keys<Route> buffer_keys() {
  using protocols::Settings;
  return {
      only_for(is_messages, field<Route>("max_message_size", &Route::max_message_size,
                                         size_between(1, 1U << 30), "The largest message")),
      only_for(has_window, field<Route>("window", &Route::window, number_between(1, 16384),
                                        "Messages that the relay holds, each way")),
      staging_key("staging_size", &Settings::staging_size, size_between(1, 1ULL << 36),
                  "Memory for one connection's reads and writes"),
      staging_key("max_io_queues", &Settings::max_io_queues, number_between(1, UINT16_MAX),
                  "I/O queues that a controller may have"),
      staging_key("max_queue_depth", &Settings::max_queue_depth, number_between(1, UINT16_MAX),
                  "Requests that a connection may have outstanding"),
      staging_key("max_io_size", &Settings::max_io_size, size_between(1, 1U << 30),
                  "The largest read or write"),
  };
}

Keys<Route> timer_keys() {
  return {
      only_for(is_reliable,
               field<Route>("rnr_delay", &Route::rnr_delay, duration_between(10us, 655ms),
                            "A sender's pause when the window is full")),
      field<Route>("connect_timeout", &Route::connect_timeout, duration_between(1ms, 60s),
                   "How long a client waits, over all the backends tried"),
      only_for(is_reliable,
               field<Route>("close_timeout", &Route::close_timeout, duration_between(1ms, 24h),
                            "How long a closing connection may make no progress")),
      only_for(is_reliable, field<Route>("keepalive", &Route::keepalive,
                                         or_word("off", duration_between(1ms, 24h)),
                                         "How long a peer may be silent before it is probed")),
  };
}

Keys<Route> admission_keys() {
  const auto count = number_between(1, max_count);
  Keys<Route> keys{
      field<Route>("max_connections", &Route::max_connections, or_word("auto", count),
                   "Connections at once; auto is what memory allows"),
      field<Route>("max_connections_per_client", &Route::max_connections_per_client,
                   or_word("off", count), "Connections at once from one address"),
      field<Route>("max_connect_rate", &Route::max_connect_rate, or_word("off", count),
                   "New connections a second, from all clients together"),
      subnets_key("allow", &Route::allow, "Admit only clients in these subnets"),
      subnets_key("deny", &Route::deny, "Reject clients in these subnets, even if allowed"),
  };
  for (Key<Route>& key : keys) key = unicast_only(key);
  return keys;
}

Keys<Route> datagram_keys() {
  Keys<Route> keys{
      unicast_only(field<Route>("idle_timeout", &Route::idle_timeout, duration_between(1s, 24h),
                                "How long a datagram flow may be silent before it expires")),
      unicast_only(field<Route>("translate_immediate", &Route::translate_immediate, true_or_false(),
                                "Translate a QP number in a datagram's immediate data")),
      multicast_only(listen_source_key()),
      multicast_only(field<Route>("both_ways", &Route::both_ways, true_or_false(),
                                  "Also bridge the multicast group back")),
      field<Route>("capture", &Route::capture, path_or("off", PATH_MAX - 1),
                   "A pcap file to which every datagram is written"),
      field<Route>("capture_size", &Route::capture_size, size_between(8192, 1ULL << 40),
                   "The most that the capture file may hold"),
  };
  for (Key<Route>& key : keys) key = only_for(is_datagrams, key);
  return keys;
}

/// A group says nothing of which fabric it is on, so a bridge must name both its addresses.
void check_bridge_keys(const Node& node, const Route& route, Problems& problems) {
  if (!route.datagrams || !is_multicast(route.listen)) return;
  const auto require = [&](bool present, const char* key, std::string_view side) {
    if (present) return;
    problems.add({node.origin.file, node.origin.line, key_or_flag(node, key)},
                 fmt::format("missing; give this machine's address on the fabric of {}", side));
  };
  // A value that could not be read has been reported.
  const auto unreadable = [&](const char* key) {
    const Node* value = node.find(key);
    return value != nullptr && !is_word(trim(value->text), "auto");
  };
  require(route.listen_source || unreadable("listen_source"), "listen_source", "listen");
  if (route.backends.empty()) return;
  require(route.backends.front().source || unreadable("source"), "source", "to");
  if (route.backends.size() > 1) {
    problems.add(route.backends[1].endpoint.origin, "a bridge leads to one group; remove the rest");
  }
}

}  // namespace

const Keys<Backend>& backend_keys() {
  static const Keys<Backend> keys{
      {{.name = "address", .expected = std::string(endpoint_form), .required = true},
       // The endpoint arrives holding the protocol's default port.
       [](const Node& node, Backend& backend, Problems& /*problems*/) {
         backend.endpoint = read_endpoint(node, backend.endpoint.port);
       },
       [](const Backend& backend) { return Node::scalar(backend.endpoint.to_string()); }},
      field<Backend>("name", &Backend::name, text_up_to(max_name, "TEXT"), {}),
      {{.name = "source"},
       [](const Node& node, Backend& backend, Problems& /*problems*/) {
         backend.source = read_source(node);
       },
       [](const Backend& backend) {
         return Node::scalar(backend.source ? backend.source->host : "auto");
       }},
      field<Backend>("backup", &Backend::backup, true_or_false(), {}),
  };
  return keys;
}

const Keys<Route>& route_keys() {
  static const Keys<Route> keys = [] {
    Keys<Route> all;
    for (const auto& part :
         {path_keys(), buffer_keys(), timer_keys(), admission_keys(), datagram_keys()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return keys;
}

Route read_route(const Node& node, Problems& problems) {
  Route route;
  read_map(node, route_keys(), route, problems);
  check_staging(node, route, problems);
  check_bridge_keys(node, route, problems);
  if (route.name.empty() && !route.listen.host.empty()) {
    // A reliable route may have the same address.
    const bool lookups = route.datagrams && !is_multicast(route.listen);
    route.name = route.listen.to_string() + (lookups ? "/datagrams" : "");
  }
  // Its ports are guesses, which must not be found to clash.
  if (has_unknown_protocol(route)) return {};
  return route;
}

Node show_route(const Route& route) { return show_map(route_keys(), route); }

}  // namespace ibrelay::config
