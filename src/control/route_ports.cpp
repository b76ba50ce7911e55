#include "control/route_ports.hpp"

#include <fmt/core.h>

#include <set>

#include "control/routing/device_checks.hpp"

namespace ibrelay::control {
namespace {

/// The device behind each backend host whose path is known.
using DevicesByHost = std::map<std::string, std::string>;

DevicesByHost backend_devices(const Routes& running) {
  DevicesByHost devices;
  for (const auto& route : running.all()) {
    for (const auto& backend : route->backends) {
      if (const auto& port = backend->path.port) {
        devices[backend->settings.endpoint.host] = port->device;
      }
    }
  }
  return devices;
}

std::set<std::string> devices_of(const config::Route& route, const Listeners& listeners,
                                 const DevicesByHost& by_host) {
  std::set<std::string> names;
  for (const cm::ListenPoint& point : listen_points(route)) {
    if (const std::optional<cm::Port> port = listeners.port_at(point)) {
      names.insert(port->device.str());
    }
  }
  for (const config::Backend& backend : route.backends) {
    if (const auto known = by_host.find(backend.endpoint.host); known != by_host.end()) {
      names.insert(known->second);
    }
  }
  return names;
}

}  // namespace

std::vector<PortName> usable_ports(Devices& devices) {
  std::vector<PortName> ports = Devices::all_ports();
  std::erase_if(ports, [&](const PortName& port) {
    try {
      return !devices.is_active(port) || worker::Device(port.device).is_iwarp();
    } catch (const Error&) {
      return true;
    }
  });
  return ports;
}

std::string check_devices(const std::vector<config::Route>& routes, const Routes& running,
                          const Listeners& listeners, Devices& devices) {
  DeviceChecks checks;
  const DevicesByHost by_host = backend_devices(running);
  for (const config::Route& route : routes) {
    if (uses_sockets(route)) continue;
    for (const std::string& name : devices_of(route, listeners, by_host)) {
      try {
        const std::string error = checks.unsupported_reason(*devices.open(name), route);
        if (!error.empty()) return fmt::format("route {}: {}", route.name, error);
      } catch (const Error&) {
        // The device has been removed, which the readiness check reports.
      }
    }
  }
  return {};
}

}  // namespace ibrelay::control
