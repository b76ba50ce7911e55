#pragma once

#include "control/memory/lease.hpp"

namespace ibrelay::kinds::messages {

/// Leases a busy lane its whole window. The lane works without it, so a request that finds no room
/// is denied, and the lane asks again later.
class WindowLease final : public control::Lease {
 public:
  explicit WindowLease(const Owner& owner)
      : Lease(owner, owner.ticket.route->memory.leased_windows) {}

 private:
  void on_request(const worker::LeaseRequest& request) override;
  void on_granted() override { watch(traffic().received.get()); }
  void on_failure(const Error& /*error*/) override { deny(); }
  void deny();
  void watch(std::uint64_t messages_before, int seconds_left = 10);
  [[nodiscard]] const worker::Traffic& traffic() const {
    return owner_.circuit.traffic(owner_.from);
  }
};

}  // namespace ibrelay::kinds::messages
