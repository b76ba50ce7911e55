#pragma once

#include "admin/endpoints.hpp"
#include "admin/request_server.hpp"
#include "admin/service.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::admin {

/// Read-only HTTP: metrics, health checks and the status page.
class HttpServer {
 public:
  /// Throws if it cannot listen there.
  HttpServer(const Address& address, Service& service);

  /// The address that it listens on. For port 0, it holds the port that the kernel chose.
  [[nodiscard]] Address address() const;

 private:
  std::string respond(const Received& request);

  os::Descriptor listener_;
  Endpoints endpoints_;
  RequestServer server_;
};

}  // namespace ibrelay::admin
