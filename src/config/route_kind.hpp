#pragma once

#include <optional>
#include <span>
#include <vector>

#include "config/key.hpp"

namespace ibrelay::config {

/// Where a route listens: rdma_cm's two port spaces, and IP's. Each has port numbers of its own.
enum class PortSpace : std::uint8_t { reliable, datagram, tcp, udp };

/// One value of the key `protocol`: a route with its defaults, and the keys that it takes beside
/// those of every route.
struct Preset {
  Route route;
  Keys<Route> keys;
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
  /// The port space of the kind's listeners. Absent if the kind has no listener, and so no clients.
  [[nodiscard]] virtual std::optional<PortSpace> port_space() const = 0;
  /// The port of an address that is written without one. Zero if one must be written.
  [[nodiscard]] virtual std::uint16_t default_port(const Route& /*route*/) const { return 0; }

  /// Why the keys `listen`, `to` and `source` are refused, for a kind that has its own for that.
  [[nodiscard]] virtual std::string_view why_no_address_keys() const { return {}; }

  /// Whether a route with this listen address is of this kind, and not of an earlier kind that has
  /// the same protocol.
  [[nodiscard]] virtual bool claims(const Endpoint& /*listen*/) const { return false; }
  /// Why a key of another kind with the same protocol is refused here.
  [[nodiscard]] virtual std::string_view why_no_sibling_key() const { return {}; }

  /// Whether the route's backends can have a `check`.
  [[nodiscard]] virtual bool has_health_check(const Route& /*route*/) const { return false; }

  [[nodiscard]] virtual bool is_checked_by_default(const Route& /*route*/) const { return false; }
  /// Whether a client has data or state on one server, which no other may take the place of.
  [[nodiscard]] virtual bool needs_placement(const Route& /*route*/) const { return false; }
  /// The routes of this kind that another route brings with it.
  [[nodiscard]] virtual std::vector<Route> children_of(const Route& /*parent*/) const { return {}; }

  /// Checks a route's keys against each other. `node` is the map that it was read from.
  virtual void check(const Node& /*node*/, const Route& /*route*/, Problems& /*problems*/) const {}
  /// Checks the addresses of all routes of this kind, before and after names are looked up.
  virtual void check_addresses(std::span<const Route* const> /*routes*/,
                               Problems& /*problems*/) const {}
  /// The names of this machine among the kind's own settings, to be looked up with `listen`.
  virtual std::vector<Endpoint*> local_names(Route& /*route*/) const { return {}; }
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

}  // namespace ibrelay::config
