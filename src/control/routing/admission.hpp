#pragma once

#include <memory>
#include <variant>

#include "config/allow.hpp"
#include "control/routing/budget.hpp"
#include "control/routing/capacity.hpp"
#include "control/routing/routes.hpp"

namespace ibrelay::control {

/// Counts memory and connections against the limits, on behalf of one client, until it is
/// destroyed.
class Reservation {
 public:
  Reservation(Claims& claims, std::shared_ptr<Route> route, const Address& client, Cost cost);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  /// Releases the reserved connections, and all of the memory except `kept`.
  void reduce_to(Cost kept);

 private:
  Claims& claims_;
  std::shared_ptr<Route> route_;
  Address client_;
  Cost cost_;
};

/// A first connection, the leader, and the room that is reserved for its followers, such as an NVMe
/// admin queue and its I/O queues. A place is the room for one follower.
struct Group : std::enable_shared_from_this<Group> {
  /// One of the group's connections, as the others see it.
  class Member {
   public:
    virtual ~Member() = default;
    /// Starts a planned close, unless one has started.
    virtual void end_with_group(const CloseReason& reason) = 0;
    /// Whether a close now would cut off a request.
    [[nodiscard]] virtual bool is_busy() const = 0;
  };

  Group(std::shared_ptr<Route> route, const Address& client);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  /// Releases all the places, unless a follower still has one.
  void release_if_unused();
  /// Releases the spare places beyond the first `count`, unless they are in use.
  void keep_spare_places(std::uint32_t count);

  /// The id of the first connection.
  std::uint64_t leader = 0;
  std::shared_ptr<const config::Route> settings;
  std::unique_ptr<Reservation> reservation;
  std::vector<std::unique_ptr<Reservation>> spare_places;
  /// How many followers fit, including those in spare places.
  std::uint32_t places = 0;
  std::uint32_t places_taken = 0;
  std::optional<std::uint32_t> name;
  /// The first connection's backend, while that connection is open. Followers go to the same
  /// address.
  std::shared_ptr<Backend> backend;
  Address backend_address;
  /// The first connection and its followers. A planned close ends them all together.
  std::vector<Member*> members;

 private:
  std::shared_ptr<Route> route_;
  std::multimap<Address, Group*>::iterator listing_;
};

/// What admission gives to a connection, which keeps it until it ends.
struct Ticket {
  std::shared_ptr<Route> route;
  std::shared_ptr<const config::Route> settings;
  std::unique_ptr<Reservation> reservation;
  /// The group that the connection leads, or the one in which it has a place.
  std::shared_ptr<Group> led_group;
  std::shared_ptr<Group> joined_group;
  /// The adapter's answer to the request, for a staged protocol.
  protocols::OpenResult opening;
  /// The client's private data, as the backend should see it.
  cm::PrivateData private_data;
};

using config::is_allowed;
/// Why `allow`, `deny` or the backends' `clients` keep this address out, if they do.
std::optional<CloseReason> denial_of(const Address& client, const config::Route& route);

/// Decides who gets in, before any memory is committed.
class Admission {
 public:
  explicit Admission(const Routes& routes) : routes_(routes) {}

  std::variant<Ticket, Refusal> admit(const std::shared_ptr<Route>& route,
                                      const cm::Requested& request, os::TimePoint now);

  /// Admits the one session of a route without a listener. It has no client, so only a lack of room
  /// can reject it.
  std::variant<Ticket, Refusal> admit_standing(const std::shared_ptr<Route>& route);

  /// Admits a session that does not come from an rdma_cm connect request.
  std::variant<Ticket, Refusal> admit_unrequested(const std::shared_ptr<Route>& route,
                                                  const Address& client, const Claim& claim,
                                                  os::TimePoint now);
  /// Whether a drain turns this client away from the route.
  [[nodiscard]] bool is_drained(const Route& route, const Address& client) const;
  [[nodiscard]] bool is_standing_route_drained(const Route& route) const;

  /// Reserves up to `most` spare places for a client, as far as Budget::spare() allows, so that
  /// they keep no other client out.
  std::vector<std::unique_ptr<Reservation>> reserve_spare(const std::shared_ptr<Route>& route,
                                                          const Address& client, Cost each,
                                                          std::uint64_t most);
  /// Reserves the memory of a lease. The caller must have checked that budget() has room. It adds
  /// `bytes` to the route's leased total before this, and takes them off before the reservation
  /// ends, because those are the moments at which the total is counted.
  std::unique_ptr<Reservation> reserve_lease(const std::shared_ptr<Route>& route,
                                             std::uint64_t bytes);
  [[nodiscard]] Budget budget() const { return {claims_, limits_, memory_held_elsewhere}; }

  /// Must follow Routes::configure(), before the routes that it removed are pruned.
  void configure(Cost limits) {
    limits_ = limits;
    claims_.configure(routes_.all(), limits);
  }
  [[nodiscard]] Cost limits() const { return limits_; }
  [[nodiscard]] Cost used() const { return claims_.sums().used; }

  /// Every route is being drained.
  bool draining = false;
  /// The clients that are drained on every route.
  std::vector<config::Subnet> drained_clients;
  /// Memory that other engines hold, since they share memory_limit. Memlock is counted for each
  /// process.
  std::uint64_t memory_held_elsewhere = 0;

 private:
  [[nodiscard]] std::optional<CloseReason> check_all(Route& route, const Address& client,
                                                     const Claim& claim, os::TimePoint now) const;
  [[nodiscard]] std::optional<CloseReason> check_memory(const Route& route, Cost cost) const;
  [[nodiscard]] std::optional<CloseReason> check_room(const Route& route, const Address& client,
                                                      Cost cost) const;

  const Routes& routes_;
  Cost limits_;
  Claims claims_;
};

}  // namespace ibrelay::control
