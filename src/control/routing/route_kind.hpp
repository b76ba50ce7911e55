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

/// A client that is turned away, and the private data that it is given.
struct Refusal {
  CloseReason reason;
  cm::PrivateData private_data;
};

/// The room that one connect request needs.
struct Claim {
  Cost own;
  /// For the connections that will follow this one, as I/O queues follow an admin queue.
  Cost followers;
};

/// The descriptor of a kind of route: all that differs between kinds. Its keys are in the base.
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

  /// Memory beyond cost_per_client(), which a connection has only while it is busy.
  struct Borrowing {
    std::uint64_t per_connection = 0;
    /// What a route in use must always be able to lend, lest a request wait for ever.
    std::uint64_t set_aside = 0;
  };

  [[nodiscard]] virtual Wording wording() const = 0;
  [[nodiscard]] virtual OneSided one_sided() const = 0;
  /// Completes "a message larger than ", with the remedy if there is one.
  [[nodiscard]] virtual std::string describe_size_limit(const config::Route& route) const = 0;

  /// What one client is sure of: one connection, or for NVMe a whole controller.
  [[nodiscard]] virtual Cost cost_per_client(const config::Route& route) const = 0;
  [[nodiscard]] virtual Borrowing borrowing(const config::Route& /*route*/) const { return {}; }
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
  /// The private data with which the relay turns a client away for reasons of its own.
  [[nodiscard]] virtual cm::PrivateData refusal_data(const config::Route& /*route*/) const {
    return {};
  }
  /// The same from admission, for a kind whose clients can be told the reason.
  [[nodiscard]] virtual cm::PrivateData explain_refusal(const config::Route& route,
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
  /// Whether a probe may be sent at any time. A program that serves one client and exits would take
  /// it for that client.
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
  /// For a kind that listens on a socket. Its sessions come from the acceptor instead.
  [[nodiscard]] virtual std::unique_ptr<Acceptor> make_acceptor(
      const AcceptorOrigin& /*origin*/) const {
    return nullptr;
  }
};

inline const RouteKind& whole_kind(const config::RouteKind& kind) {
  // The registry holds nothing else.
  return static_cast<const RouteKind&>(kind);  // NOLINT(*-static-cast-downcast)
}

inline const RouteKind& kind_of(const config::Route& route) { return whole_kind(*route.kind); }

}  // namespace ibrelay::control
