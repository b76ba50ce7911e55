#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "admin/protocol/service.hpp"
#include "base/os/clock.hpp"

namespace ibrelay::admin {

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
};

/// Maps each HTTP path to its response. It only reads from the service. Any thread may call it.
class Endpoints {
 public:
  /// How many requests for the whole status may wait at once. The HTTP server takes twice as many
  /// callers, so that a health check always finds room.
  static constexpr int max_scrapes = 16;

  explicit Endpoints(Service& service) : service_(service) {}

  HttpResponse get(std::string_view path);

 private:
  HttpResponse scrape(std::string_view path);

  Service& service_;
  std::atomic<int> scrapes_ = 0;
  std::mutex scraping_;
  os::TimePoint next_scrape_;
};

}  // namespace ibrelay::admin
