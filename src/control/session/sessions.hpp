#pragma once

#include <map>
#include <memory>
#include <set>

#include <list>
#include "control/session/address_checks.hpp"
#include "control/session/rate_limits.hpp"
#include "control/session/session.hpp"

namespace ibrelay::control {

/// Every session, by id. It admits new ones, passes each its events, and destroys the finished.
class Sessions {
 public:
  Sessions(Services& services, Routes& routes)
      : services_(services),
        routes_(routes),
        admission_(services.memory.admission),
        address_checks_(services),
        standing_retry_(services.runtime.timers) {}

  void on(const cm::Requested& request);
  [[nodiscard]] const Routes& routes() const { return routes_; }
  RateLimits& rate_limits() { return rate_limits_; }
  AddressChecks& address_checks() { return address_checks_; }
  /// Admits and begins a session that `client` asks for by other means than a connect request.
  /// Returns why not, if it is refused.
  using Maker = std::function<std::unique_ptr<Session>(const Session::Origin&, Ticket)>;
  std::optional<CloseReason> start(const std::shared_ptr<Route>& route, const Address& client,
                                   Cost cost, const Maker& make,
                                   DuringDrain during_drain = DuringDrain::refused);
  /// The same for a client that has come through a socket, and so has yet to pass `allow`.
  std::optional<CloseReason> start_client(const std::shared_ptr<Route>& route,
                                          const Address& client, const Maker& make);
  /// The session with this id. Null if it has gone, as it may have by the time an event for it
  /// arrives.
  [[nodiscard]] Session* find(std::uint64_t id) const;
  /// The session with the lowest id that is at least `id`, or null.
  [[nodiscard]] const Session* first_from(std::uint64_t id) const;
  /// Destroys finished sessions, and lets waiting ones begin.
  void tidy();

  /// Gives each route without a listener its session.
  void keep_standing_sessions();
  /// Ends those of the standing sessions whose routes a reload has changed.
  void end_outdated_standing_sessions();

  [[nodiscard]] bool empty() const { return sessions_.empty(); }
  [[nodiscard]] std::size_t size() const { return sessions_.size(); }
  /// Sessions stay in the table until tidy(), whatever `visit` does to them.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [id, session] : sessions_) visit(*session);
  }
  /// Counts and logs a rejection, and returns its reason.
  CloseReason count_rejection(Route& route, const Address& client, CloseReason reason);

  /// If set, is called with each finished session before it is destroyed.
  std::function<void(const Session&)> on_removal;

 private:
  void start_standing_session(const std::shared_ptr<Route>& route);
  void begin_waiting();
  void reap();

  Services& services_;
  Routes& routes_;
  Admission& admission_;
  std::map<std::uint64_t, std::unique_ptr<Session>> sessions_;
  std::set<std::uint64_t> standing_;
  std::vector<std::uint64_t> finished_;
  /// The routes on which sessions wait for their turn.
  std::list<std::shared_ptr<Route>> queued_routes_;
  bool has_route_to_prune_ = false;
  RateLimits rate_limits_;
  AddressChecks address_checks_;
  os::Timer standing_retry_;
};

}  // namespace ibrelay::control
