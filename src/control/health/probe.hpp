#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/route_kind.hpp"
#include "control/ports/cm_client.hpp"
#include "control/status/runtime.hpp"

namespace ibrelay::control {

/// One health check of one address. It starts when it is constructed, and destroying it cancels it.
class Probe {
 public:
  struct Result {
    /// Empty if the check passed.
    std::string failure;
    /// The relay itself could not do the check, so the failure says nothing about the backend.
    bool is_own_fault = false;
  };
  /// Called at most once, and never from a constructor. It may destroy the probe.
  using Report = std::function<void(Result)>;

  struct Request {
    Runtime& runtime;
    CmClient& cm;
    Devices& devices;
    std::shared_ptr<const config::Route> route;
    /// The connection number for the probe's rdma_cm leg. A socket probe ignores it.
    std::uint64_t number;
    Address source;
    Address server;
    os::Duration timeout;
    Report report;
  };

  virtual ~Probe() = default;
  virtual void on(const cm::Event& /*event*/) {}
};

std::unique_ptr<Probe> start_rdma_probe(Probe::Request request);
/// Throws Error if it cannot make its socket.
std::unique_ptr<Probe> start_socket_probe(Probe::Request request);

/// Starts whichever of those two the route needs.
inline std::unique_ptr<Probe> start_probe(Probe::Request request) {
  const auto start = uses_sockets(*request.route) ? start_socket_probe : start_rdma_probe;
  return start(std::move(request));
}

}  // namespace ibrelay::control
