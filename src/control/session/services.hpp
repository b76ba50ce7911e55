#pragma once

#include <any>
#include <map>
#include <vector>

#include "base/os/helper.hpp"
#include "cm/service.hpp"
#include "control/ports/data_paths.hpp"
#include "control/ports/workers.hpp"
#include "control/session/rate_limits.hpp"
#include "control/status/event_log.hpp"

namespace ibrelay::control {

class Admission;
class Listeners;
class Lookup;
class Quarantine;
class Routes;
class Sessions;
class StagingPool;

/// The parts of the relay that every session uses.
struct Services {
  os::Timers& timers;
  os::Watches& watches;
  log::Log& log;
  EventLog& events;
  cm::Service& cm;
  Devices& devices;
  DataPaths& data_paths;
  Workers& workers;
  os::Helper& memory_helper;
  Quarantine& quarantine;
  Admission& admission;
  StagingPool& staging_pool;
  Sessions& sessions;
  const Listeners& listeners;
  const Routes& routes;
  const os::Launcher& launch;
  /// The last number given to a leg that no client asked for.
  std::uint64_t last_own_number;

  /// Legs that the connection manager has not yet finished closing.
  std::uint64_t closing_legs = 0;
  /// The lookups under way, by their legs.
  std::map<cm::LegId, Lookup*> lookups;
  RateLimits rate_limits;
  /// What all routes of a kind share, under a name of its choice. It outlasts every session.
  std::map<std::string_view, std::any> kind_state;

  void close_leg(cm::LegId leg, const cm::PrivateData& rejection = {}) {
    ++closing_legs;
    cm.send(cm::Close{leg, rejection});
  }
};

inline PortName name_of(const cm::Port& port) { return {port.device.str(), port.number}; }

}  // namespace ibrelay::control
