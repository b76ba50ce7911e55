#pragma once

#include <map>

#include "control/session/services.hpp"

namespace ibrelay::control {

/// Checks the IP address in a connect request, which is only what the client says of itself,
/// against the GID that the request came from, which its kernel vouches for.
class AddressChecks {
 public:
  /// Is given why the address is not believed, if it is not.
  using Verdict = std::function<void(std::optional<Ending>)>;

  explicit AddressChecks(Services& services) : services_(services) {}

  /// On RoCE, the verdict comes at once. On InfiniBand, IPoIB is asked who has the address.
  void check(const cm::Requested& request, os::Duration timeout, Verdict verdict);
  /// Takes an event that answers one of these lookups. Returns false for any other.
  bool on(const cm::Event& event);
  /// Ends the lookups with no verdict.
  void stop();

 private:
  struct Lookup {
    explicit Lookup(os::Timers& timers) : deadline(timers) {}

    Address claimed;
    ibv_gid sender{};
    Verdict verdict;
    os::Timer deadline;
  };

  [[nodiscard]] bool is_infiniband(const cm::Port& port) const;
  void finish(cm::LegId leg, const std::string& objection);

  Services& services_;
  std::map<cm::LegId, Lookup> lookups_;
};

/// Whether the route treats clients by their addresses, and this request's can be checked. A native
/// address is a GID itself, and a datagram lookup does not tell where it came from.
bool needs_address_check(const cm::Requested& request, const config::Route& route);

}  // namespace ibrelay::control
