#pragma once

#include <mutex>
#include <optional>

#include "admin/protocol/service.hpp"
#include "admin/server/http_server.hpp"
#include "admin/server/request_server.hpp"
#include "admin/server/socket_file.hpp"
#include "admin/status/slow_side.hpp"
#include "base/log/log.hpp"
#include "config/config.hpp"

namespace ibrelay::admin {

/// Serves a Service on the admin socket and over HTTP, and reloads it on SIGHUP. It logs the
/// changes that operators ask for, tells systemd of reloads, and adds the slow sides to the status.
class Frontend final : private Service, private os::Loop {
 public:
  /// Throws if it cannot listen on a socket that the configuration names.
  Frontend(const config::Config& config, Service& service, log::Log& log);
  ~Frontend() override;

  /// Starts a reload on another thread and returns at once. It is called on SIGHUP.
  void reload_soon() const { reload_requested_.ring(); }

 private:
  Json handle(const Json& request) override;
  Json reload(const Json& request);
  void open_socket(const std::string& path);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return reload_requested_.fd(); }

  Service& service_;
  log::Log& log_;
  SlowSideDetector slow_sides_;
  std::mutex reloading_;
  os::Wakeup reload_requested_;
  std::optional<SocketFile> socket_;
  std::optional<RequestServer> socket_server_;
  std::optional<HttpServer> http_;
  std::optional<os::Thread> reloader_;
};

}  // namespace ibrelay::admin
