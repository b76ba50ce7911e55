#pragma once

#include <mutex>
#include <optional>

#include "admin/http_server.hpp"
#include "admin/request_server.hpp"
#include "admin/service.hpp"
#include "admin/socket_file.hpp"
#include "base/log/log.hpp"
#include "config/config.hpp"

namespace ibrelay::admin {

/// Every way in which an operator reaches a Service. It logs the changes that they ask for, and
/// tells systemd of reloads.
class Frontend final : private Service, private os::Loop {
 public:
  /// Throws if a socket that the configuration names cannot be had.
  Frontend(const config::Config& config, Service& service, log::Log& log);
  ~Frontend() override;

  /// For SIGHUP. It returns at once.
  void reload_soon() const { reload_wanted_.ring(); }

 private:
  Json handle(const Json& request) override;
  Json reload(const Json& request);
  void open_socket(const std::string& path);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return reload_wanted_.fd(); }

  Service& service_;
  log::Log& log_;
  std::mutex reloading_;
  os::Wakeup reload_wanted_;
  std::optional<SocketFile> socket_;
  std::optional<RequestServer> socket_server_;
  std::optional<HttpServer> http_;
  std::optional<os::Thread> reloader_;
};

}  // namespace ibrelay::admin
