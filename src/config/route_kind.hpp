#pragma once

#include <optional>
#include <span>
#include <vector>

#include "config/key.hpp"

namespace ibrelay::config {

/// Where a route listens: rdma_cm's two port spaces, and IP's. Each has port numbers of its own.
enum class PortSpace : std::uint8_t { reliable, datagram, tcp, udp };

/// One value of the key `protocol`. It has a route with that protocol's defaults, and the keys that
/// the protocol takes in addition to common_route_keys().
struct Preset {
  Route route;
  Keys<Route> keys;
};

/// A route's request for NFSv3's side channels. The staged kind makes the request, and the `tcp`
/// and `udp` kinds, which cannot see its Settings, answer it in children_of().
struct SideChannels {
  /// The address from which the relay calls clients back. If absent, it is the listen address.
  std::optional<Endpoint> callbacks_from;
};

/// What the configuration needs of a kind of route. control::RouteKind adds the rest, and each
/// folder of src/kinds implements both in one class.
class RouteKind {
 public:
  RouteKind() = default;
  RouteKind(const RouteKind&) = delete;
  RouteKind& operator=(const RouteKind&) = delete;
  virtual ~RouteKind() = default;

  [[nodiscard]] virtual std::vector<Preset> presets() const = 0;
  /// The keys that this kind adds to the map of a backend.
  [[nodiscard]] virtual Keys<Backend> backend_keys() const { return {}; }
  /// The port space of the kind's listeners. Absent if the kind has no listener, and so no clients.
  [[nodiscard]] virtual std::optional<PortSpace> port_space() const = 0;
  /// The port of an address that is written without one. Zero if one must be written.
  [[nodiscard]] virtual std::uint16_t default_port(const Route& /*route*/) const { return 0; }
  /// The second listen address of a route that has clients on both fabrics, or else null.
  [[nodiscard]] virtual const Endpoint* second_listen(const Route& /*route*/) const {
    return nullptr;
  }
  [[nodiscard]] virtual CaptureFile capture(const Route& /*route*/) const { return {}; }

  /// The error for the keys `listen`, `to` and `source`, if the kind has other keys in their place.
  [[nodiscard]] virtual std::string_view why_no_address_keys() const { return {}; }

  /// When two kinds share a protocol, the later one gets the routes whose listen address it claims.
  [[nodiscard]] virtual bool claims(const Endpoint& /*listen*/) const { return false; }
  /// The error for a key that belongs only to the other kind with the same protocol.
  [[nodiscard]] virtual std::string_view why_no_sibling_key() const { return {}; }

  /// Whether the route's backends can have a `check`.
  [[nodiscard]] virtual bool has_health_check(const Route& /*route*/) const { return false; }

  [[nodiscard]] virtual bool is_checked_by_default(const Route& /*route*/) const { return false; }
  /// Whether clients name a subsystem and themselves by NQNs, so that the route's backends may list
  /// `subsystems`, and a limit may name a host.
  [[nodiscard]] virtual bool has_subsystems(const Route& /*route*/) const { return false; }

  /// Absent unless the route asks for side channels.
  [[nodiscard]] virtual std::optional<SideChannels> side_channels(const Route& /*route*/) const {
    return std::nullopt;
  }
  /// Returns the routes of this kind that the relay must add to serve `parent`.
  [[nodiscard]] virtual std::vector<Route> children_of(const Route& /*parent*/) const { return {}; }

  /// Reports the keys that the kind requires and that `node`, the route's map, lacks. Some of the
  /// route's values may have been unreadable.
  virtual void require_keys(const Node& /*node*/, const Route& /*route*/,
                            Problems& /*problems*/) const {}
  /// Checks a route's values against each other, if all of them could be read.
  virtual void check(const Node& /*node*/, const Route& /*route*/, Problems& /*problems*/) const {}
  /// Checks the addresses of all routes of this kind that have no problem so far, before and after
  /// names are looked up.
  virtual void check_addresses(std::span<const Route* const> /*routes*/,
                               Problems& /*problems*/) const {}
  /// Is called for a route whose backends list no `clients`, and throws BadValue if they must. The
  /// lists would belong on `leader`, which is the route itself or the one that it is tied to.
  virtual void check_without_placement(const Route& /*route*/, const Route& /*leader*/) const {}
  /// Calls look_up_name() for each address of this machine in the kind's own settings.
  virtual void look_up_names(Route& /*route*/, Problems& /*problems*/) const {}
};

/// Every kind, the default first. It is defined in kinds/registry.cpp.
std::span<const RouteKind* const> route_kinds();

inline bool has_listener(const Route& route) { return route.kind->port_space().has_value(); }
/// Whether the route carries TCP or UDP, and so has no use for an RDMA device.
inline bool uses_sockets(const Route& route) { return route.kind->port_space() >= PortSpace::tcp; }

/// A route with this listen address and the defaults of this protocol, which must exist.
Route route_of(std::string_view protocol, const Endpoint& listen = {});
/// A route with the defaults of the default protocol.
Route default_route();

/// A key for one member of a kind's own settings.
template <typename Settings, typename Member, typename Value>
Key<Route> kind_field(std::string_view name, Member Settings::*member, const Syntax<Value>& syntax,
                      std::string_view help) {
  const auto place = [member](auto& route) -> auto& {
    return route.kind_settings.template as<Settings>().*member;
  };
  return field<Route>(name, place, syntax, help);
}

/// A key for a host address in a kind's own settings. It is not printed while it is absent.
template <typename Settings, typename Read>
Key<Route> kind_host_field(KeyInfo info, std::optional<Endpoint> Settings::*member, Read read) {
  return {std::move(info),
          [member, read](const Node& node, Route& route, Problems& /*problems*/) {
            route.kind_settings.as<Settings>().*member = read(node);
          },
          [member](const Route& route) {
            const std::optional<Endpoint>& host = route.kind_settings.as<Settings>().*member;
            return host ? Node::scalar(host->host) : Node();
          }};
}

}  // namespace ibrelay::config
