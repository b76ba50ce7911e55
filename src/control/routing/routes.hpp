#pragma once

#include "control/routing/resolver.hpp"
#include "control/routing/route.hpp"

namespace ibrelay::control {

using Mappings = std::vector<protocols::Mapping>;

/// The table of routes, in the order of the configuration.
class Routes {
 public:
  using SharedMappings = std::shared_ptr<const protocols::MappingTable>;

  Routes(Resolver& resolver, os::Helper& file_helper, log::Log& log)
      : resolver_(resolver), file_helper_(file_helper), log_(log) {}

  /// Routes and backends that keep their names keep their counts, health, drains and runtime
  /// limits. Routes that are no longer configured stay in the table until prune().
  void configure(const std::vector<config::Route>& configured);
  /// Takes removed routes out of the table once their last connection has gone.
  void prune();

  [[nodiscard]] const std::vector<std::shared_ptr<Route>>& all() const { return routes_; }
  /// Throws std::invalid_argument, naming the choices, if the table has no such route.
  [[nodiscard]] Route& named(const std::string& name) const;
  /// The configured routes that have no listener.
  [[nodiscard]] const std::vector<std::shared_ptr<Route>>& standing() const { return standing_; }
  /// Returns the route that listens at `point`, or null. Child routes share their listen points, so
  /// `is_wanted` chooses among them.
  [[nodiscard]] std::shared_ptr<Route> listening_at(
      const cm::ListenPoint& point, const std::function<bool(const Route&)>& is_wanted = {}) const;
  /// Returns mappings_of() all the configured routes of a protocol.
  [[nodiscard]] SharedMappings mappings_for(std::string_view protocol) const;

 private:
  void index();
  void configure_backends(Route& route);
  static void remove_backends(Route& route, const Backends& backends);

  Resolver& resolver_;
  os::Helper& file_helper_;
  log::Log& log_;
  std::vector<std::shared_ptr<Route>> routes_;
  std::vector<std::shared_ptr<Route>> standing_;
  std::multimap<cm::ListenPoint, std::shared_ptr<Route>> by_point_;
  /// Routes that have left the table, oldest first. They are kept for their counts.
  std::deque<std::shared_ptr<Route>> former_routes_;
  /// By protocol. Each list is made when it is first needed after a reload or a lookup's new
  /// answer.
  mutable std::map<std::string_view, SharedMappings> mappings_;
  mutable std::uint64_t mapped_answers_ = 0;
};

/// Returns the listen address that leads to each of the route's backends.
Mappings mappings_of(const Route& route);

/// A route's status, without the state of its listener or the counts of its open connections.
RouteStatus status_of(const Route& route, Cost limits);

/// Records why a route has no standing session, and logs it unless it is what was logged last.
void note_standing_failure(Route& route, const std::string& why, log::Log& log);

}  // namespace ibrelay::control
