#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/config.hpp"
#include "control/ports/cm_client.hpp"
#include "control/status/runtime.hpp"

namespace ibrelay::control {

/// One health check of one address, from its making until it reports or is destroyed.
class Probe {
 public:
  struct Result {
    /// Empty if the check passed.
    std::string failure;
    /// The relay itself could not do the check, which so says nothing of the backend.
    bool is_own_fault = false;
  };
  /// Called at most once, and never from a constructor. It may destroy the probe.
  using Report = std::function<void(Result)>;

  struct Request {
    Runtime& runtime;
    CmClient& cm;
    Devices& devices;
    std::shared_ptr<const config::Route> route;
    /// The number of its leg, if it has one.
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

}  // namespace ibrelay::control
