#pragma once

#include "control/memory/lease.hpp"
#include "kinds/tunnel/task/tunnel_circuit.hpp"

namespace ibrelay::kinds::tunnel {

/// Leases staging to a lane, for a message that must be sent whole, or as relief while stalled
/// lanes hold its companion's. If there is no room for a message within close_timeout, the pair
/// fails. The lease is recalled after a second without use, or once a memory limit is exceeded.
class MessageLease final : public control::Lease {
 public:
  MessageLease(const Owner& owner, const worker::TunnelCircuit& tunnel)
      : Lease(owner, owner.ticket.route->memory.leased_staging), tunnel_(tunnel) {}

 private:
  void on_request(const worker::LeaseRequest& request) override;
  void on_granted() override { watch(UINT64_MAX); }
  void on_failure(const Error& error) override;
  /// Returns whether there was room.
  bool try_to_grant(const worker::LeaseRequest& request);
  void retry(const worker::LeaseRequest& request, os::TimePoint deadline);
  void watch(std::uint64_t uses_before);

  const worker::TunnelCircuit& tunnel_;
  /// The lane has no least size, since it can also go on waiting.
  bool is_relief_ = false;
};

}  // namespace ibrelay::kinds::tunnel
