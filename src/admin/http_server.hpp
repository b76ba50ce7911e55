#pragma once

#include <memory>

#include "admin/request_server.hpp"
#include "admin/service.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::admin {

/// Read-only HTTP: metrics, health checks and the status page.
class HttpServer {
 public:
  /// Throws if it cannot listen there.
  HttpServer(const Address& address, Service& service);
  ~HttpServer();

  /// With the port that the kernel chose, if it was asked to.
  [[nodiscard]] Address address() const;

 private:
  class Responder;

  os::Descriptor listener_;
  std::unique_ptr<Responder> responder_;
  RequestServer server_;
};

}  // namespace ibrelay::admin
