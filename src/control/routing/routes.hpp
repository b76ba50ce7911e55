#pragma once

#include "control/routing/names.hpp"
#include "control/routing/route.hpp"

namespace ibrelay::control {

/// The table of routes, in the order of the configuration.
class Routes {
 public:
  Routes(Names& names, os::Helper& file_helper, log::Log& log)
      : names_(names), file_helper_(file_helper), log_(log) {}

  /// Routes and backends that keep their names keep their counts, health and drains.
  void configure(const std::vector<config::Route>& configured);
  /// Forgets removed routes whose last connection has gone.
  void prune();

  [[nodiscard]] const std::vector<std::shared_ptr<Route>>& all() const { return routes_; }
  [[nodiscard]] std::shared_ptr<Route> listening_at(const cm::ListenPoint& point) const;
  /// How clients of this route's protocol reach each backend, through this route by preference.
  [[nodiscard]] std::vector<protocols::Mapping> mappings_for(const Route& route) const;

 private:
  void configure_backends(Route& route);

  Names& names_;
  os::Helper& file_helper_;
  log::Log& log_;
  std::vector<std::shared_ptr<Route>> routes_;
};

/// All but its listener and its open connections' counts, which it does not know.
RouteStatus status_of(const Route& route, Cost limits);

}  // namespace ibrelay::control
