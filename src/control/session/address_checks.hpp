#pragma once

#include <list>

#include "control/ports/lookup.hpp"
#include "control/session/services.hpp"

namespace ibrelay::control {

/// Checks the IP address in a connect request, which a client can forge, against the GID that the
/// request came from, which its kernel sets. A datagram lookup has no such GID, so its flow is
/// instead tied to the port that has the address.
class AddressChecks {
 public:
  struct Verdict {
    /// Why the address is not believed, if it is not.
    std::optional<CloseReason> denial;
    /// The path to a datagram client on InfiniBand.
    std::optional<cm::Path> path;
  };
  using OnVerdict = std::function<void(const Verdict&)>;

  explicit AddressChecks(Services& services) : services_(services) {}

  /// On RoCE, the verdict comes at once. On InfiniBand, IPoIB is asked who has the address.
  void check(const cm::Requested& request, os::Duration timeout, const OnVerdict& on_verdict);
  /// Cancels the lookups that are under way, without calling their callbacks.
  void stop() { lookups_.clear(); }

 private:
  [[nodiscard]] bool is_infiniband(const cm::Port& port) const;

  Services& services_;
  std::list<Lookup> lookups_;
};

/// Whether anything depends on the address in this request. A native address is a GID itself.
bool needs_address_check(const cm::Requested& request, const config::Route& route);

}  // namespace ibrelay::control
