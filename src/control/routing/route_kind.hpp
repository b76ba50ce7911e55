#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <variant>

#include "cm/messages.hpp"
#include "config/route_kind.hpp"
#include "control/routing/acceptor.hpp"
#include "control/status/close_reason.hpp"
#include "control/status/cost.hpp"
#include "worker/common/footprint.hpp"

namespace ibrelay::control {

class Routes;
class Session;
struct SessionOrigin;
struct Ticket;

/// Why a client is rejected, and the private data of the reject.
struct Refusal {
  CloseReason reason;
  cm::PrivateData private_data;
};

/// A drain turns away new clients, but a tunnel must go on serving the processes that it has.
enum class DuringDrain : std::uint8_t { refused, admitted };

/// The room that one connect request needs.
struct Claim {
  Cost own;
  /// The room for the connections that will follow this one, as I/O queues follow an admin queue.
  Cost followers;
  DuringDrain during_drain = DuringDrain::refused;
};

/// The table of operations for one kind of route. The base class has those that the configuration
/// needs.
class RouteKind : public config::RouteKind {
 public:
  /// How status, `check` and error messages speak of the kind.
  struct Wording {
    /// What its sessions are called, such as "connections".
    std::string_view sessions;
    /// The keys to lower if a client takes too much memory, or a device refuses its QPs.
    std::string_view memory_keys;
    std::string_view depth_keys;
  };
  /// What becomes of a peer's RDMA read or write.
  enum class OneSided : std::uint8_t { refused, staged, impossible };
  struct QpDemand {
    ibv_qp_type type;
    worker::Depths depths;
  };

  /// The memory beyond cost_per_client() that a connection leases while it is busy.
  struct LeaseSizes {
    std::uint64_t per_connection = 0;
    /// What a route in use must always be able to lease out, or else a request could wait for ever.
    std::uint64_t set_aside = 0;
  };

  [[nodiscard]] virtual Wording wording() const = 0;
  [[nodiscard]] virtual OneSided one_sided() const = 0;
  /// Completes "a message larger than ", with the remedy if there is one.
  [[nodiscard]] virtual std::string describe_size_limit(const config::Route& route) const = 0;

  /// What is reserved for one client, which is one connection, or for NVMe a whole controller.
  [[nodiscard]] virtual Cost cost_per_client(const config::Route& route) const = 0;
  [[nodiscard]] virtual LeaseSizes lease_sizes(const config::Route& /*route*/) const { return {}; }
  /// Whether each client takes open files, so that the route needs a share of the limit on those.
  [[nodiscard]] virtual bool uses_open_files() const { return false; }
  /// The deepest work queues that a session asks of a device.
  [[nodiscard]] virtual QpDemand largest_qp(const config::Route& route) const = 0;
  /// The addresses of this machine that the route binds.
  [[nodiscard]] virtual std::vector<config::Endpoint> bound_addresses(
      const config::Route& route) const {
    return route.listen_endpoints();
  }

  /// Reads a connect request, and completes the ticket with what it learns.
  virtual std::variant<Claim, Refusal> examine(const cm::Requested& request, const Routes& routes,
                                               Ticket& ticket) const;
  /// The private data of a reject that the relay sends for its own reasons.
  [[nodiscard]] virtual cm::PrivateData refusal_data(const config::Route& /*route*/) const {
    return {};
  }
  /// The private data of a reject by admission. A kind overrides it if its clients can be told the
  /// reason.
  [[nodiscard]] virtual cm::PrivateData explain_refusal(const config::Route& route,
                                                        const cm::Requested& /*request*/,
                                                        const CloseReason& /*why*/) const {
    return refusal_data(route);
  }
  [[nodiscard]] virtual protocols::Affinity affinity(const config::Route& /*route*/) const {
    return protocols::Affinity::none;
  }
  /// What a health check sends over RDMA, for a route that has one.
  [[nodiscard]] virtual protocols::Probe probe(const config::Route& /*route*/) const {
    return {.may_be_rejected = true};
  }
  /// Whether a probe is harmless on a route that has no `check`. It is not if the server may serve
  /// one client and exit, since the probe would be that client.
  [[nodiscard]] virtual bool is_safe_to_probe(const config::Route& /*route*/) const {
    return false;
  }
  /// Whether a server that refuses a client says why, so that a rejection without a reason is the
  /// server's own failure.
  [[nodiscard]] virtual bool servers_explain_rejections(const config::Route& /*route*/) const {
    return false;
  }
  /// Whether a server takes a source port below 1024 as a sign that root is calling.
  [[nodiscard]] virtual bool servers_trust_low_ports(const config::Route& /*route*/) const {
    return false;
  }
  /// A kind without a listener has one standing session, whose `request` is empty.
  [[nodiscard]] virtual std::unique_ptr<Session> make_session(
      const SessionOrigin& origin, Ticket ticket, const cm::Requested& request) const = 0;
  /// A kind that listens on a socket overrides this, and its acceptor makes the sessions.
  [[nodiscard]] virtual std::unique_ptr<Acceptor> make_acceptor(
      const AcceptorOrigin& /*origin*/) const {
    return nullptr;
  }
};

inline const RouteKind& as_control_kind(const config::RouteKind& kind) {
  // Every kind in the registry is a control::RouteKind.
  return static_cast<const RouteKind&>(kind);  // NOLINT(*-static-cast-downcast)
}

inline const RouteKind& kind_of(const config::Route& route) { return as_control_kind(*route.kind); }

}  // namespace ibrelay::control
