#pragma once

#include <chrono>

#include "ibrelay/cm.hpp"

namespace ibrelay::cm {

/// Resolves one address and its route, with blocking calls.
class PathFinder {
 public:
  PathFinder(rdma_port_space space, std::chrono::milliseconds timeout)
      : timeout_(timeout), id_(channel_, space) {}

  /// Resolves the address and then the route. An empty `source` leaves the choice to the kernel.
  /// Throws Error.
  void find(const Address& source, const Address& destination) const {
    resolve_address(source, destination);
    if (const int code = resolve_route()) throw Error("rdma_resolve_route", code);
  }
  void resolve_address(const Address& source, const Address& destination) const;
  /// Returns zero, or an errno value.
  [[nodiscard]] int resolve_route() const;

  [[nodiscard]] const CmId& id() const { return id_; }

 private:
  /// Returns zero if the next event is `expected`, or else an errno value.
  [[nodiscard]] int await(rdma_cm_event_type expected) const;

  std::chrono::milliseconds timeout_;
  EventChannel channel_;
  CmId id_;
};

}  // namespace ibrelay::cm
