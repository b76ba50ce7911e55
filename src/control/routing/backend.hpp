#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "control/ports/devices.hpp"
#include "control/status/status.hpp"

namespace ibrelay::control {

/// The result of the last rdma_cm lookup of the path to a backend.
struct Path {
  /// The relay's port that leads there, if one does.
  std::optional<PortName> port;
  /// Why there is no path. Empty if there is one, or if it has not been looked for.
  std::string failure;
  /// Whether Paths should resolve the path again.
  bool is_stale = true;
};

/// One backend of one route: where it is, and how it has fared.
class Backend {
 public:
  explicit Backend(const config::Backend& its_settings) { configure(its_settings); }

  /// Applies new settings. A new address keeps the counts, but forgets the old one's health and
  /// path. Returns whether the address is new.
  bool configure(const config::Backend& new_settings);

  /// Whether the backend is not known to be down, or is unchecked and due for another try.
  [[nodiscard]] bool is_available(os::TimePoint now) const {
    return is_checked() ? health_ != Health::down : now >= std::max(retry_at_, trial_ends_);
  }
  [[nodiscard]] bool is_checked() const { return settings.check && settings.check->interval; }
  /// What is known to keep a client from the backend, as in "is down: ...". Empty if nothing is.
  [[nodiscard]] std::string unusable_reason() const;
  [[nodiscard]] Health health() const { return health_; }
  /// Records a health check, which passed if `failure` is empty. Returns whether the backend has
  /// gone down, or come back up.
  bool note_check(const std::string& failure, os::TimePoint now);
  /// Records that a client is trying a backend which was down. Other clients avoid the backend
  /// until that attempt ends, or until `deadline`.
  void note_attempt(os::TimePoint deadline);
  /// Lets another client try the backend, after an attempt has ended without an answer.
  void end_attempt() { trial_ends_ = os::at_once; }
  /// Records a failed connect. Returns whether the backend was not yet known to be down.
  bool note_failure(std::string why, os::TimePoint now);
  /// Records that the backend answered a connect. Returns whether it had been down.
  bool note_answer();
  /// Takes over what another engine knew of the backend.
  void inherit_health(Health health, std::string last_failure, os::TimePoint now);
  /// Records the port that leads to the backend. A path that returns ends the back-off.
  void note_path(const PortName& port);
  [[nodiscard]] const std::string& last_failure() const { return last_failure_; }

  [[nodiscard]] Address source() const;
  [[nodiscard]] BackendStatus status() const;

  config::Backend settings;
  /// The backend's addresses. For a name, they are those of the last lookup.
  std::vector<Address> addresses;
  /// The address that last took a connection, which is tried first.
  Address last_good_address;
  Path path;
  /// If the backend is a GID with no `source`, this is the GID of the port that last had a path to
  /// it.
  Address found_source;
  /// Is incremented to cancel the periodic lookups of the backend's name.
  std::uint64_t lookup_generation = 0;
  bool removed = false;
  /// The first lookup of the name has finished, whether or not it succeeded.
  bool looked_up = false;
  bool draining = false;
  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;
  struct Client {
    std::uint64_t connections = 0;
    os::TimePoint last_connect;
  };
  /// The clients that have open connections to this backend.
  std::map<Address, Client> clients;
  /// The clients that had connections in the engine before this one.
  std::set<Address> inherited_clients;

 private:
  bool come_up();

  Health health_ = Health::unknown;
  /// How many checks in a row have contradicted `health_`.
  std::uint32_t streak_ = 0;
  /// How long to wait between tries. Zero unless the backend is down.
  os::Duration back_off_{};
  os::TimePoint failed_at_;
  os::TimePoint trial_ends_ = os::at_once;
  os::TimePoint retry_at_ = os::at_once;
  std::uint64_t failures_ = 0;
  std::string last_failure_;
};

using Backends = std::vector<std::shared_ptr<Backend>>;

protocols::Affinity affinity_of(const config::Route& route);

/// Returns the backends to try for a new client, best first. `turn` is the route's round-robin
/// counter. `sticky` is the backend that the client already uses, if it should stay there.
Backends choose_backends(const Backends& all, const config::Route& route, const Address& client,
                         const Backend* sticky, std::uint64_t turn, os::TimePoint now);

}  // namespace ibrelay::control
