#pragma once

#include <set>
#include "admin/protocol/service.hpp"
#include "admin/server/endpoints.hpp"
#include "admin/server/request_server.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::admin {

/// Read-only HTTP: metrics, health checks and the status page.
class HttpServer {
 public:
  /// The server accepts a Host that is an IP address, localhost, this machine's name or one of
  /// `names`. Throws if it cannot listen on `address`.
  HttpServer(const Address& address, Service& service, const std::vector<std::string>& names = {});

  /// The address that it listens on. For port 0, it holds the port that the kernel chose.
  [[nodiscard]] Address address() const;

 private:
  std::string respond(const Received& request);
  [[nodiscard]] bool answers_to(const std::string& host) const;

  std::set<std::string> names_;
  os::Descriptor listener_;
  Endpoints endpoints_;
  RequestServer server_;
};

}  // namespace ibrelay::admin
