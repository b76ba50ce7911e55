#pragma once

#include "control/ports/data_paths.hpp"
#include "control/ports/workers.hpp"
#include "worker/socket_worker.hpp"

namespace ibrelay::control {

/// The RDMA devices, the data path that each uses, and the workers of their ports.
struct Ports {
  Devices devices;
  DataPaths data_paths;
  Workers workers;
  /// It is null until a route listens on a socket.
  std::unique_ptr<worker::SocketWorker> socket_worker;
};

}  // namespace ibrelay::control
