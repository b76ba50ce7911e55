#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "admin/service.hpp"
#include "base/os/clock.hpp"

namespace ibrelay::admin {

struct Document {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
};

/// What HTTP serves at each path. It changes nothing in the service. Any thread may call it.
class Endpoints {
 public:
  /// Requests for the whole status that may wait at once. The HTTP server takes twice as many
  /// callers, so that a health check always finds room.
  static constexpr int most_scrapes = 16;

  explicit Endpoints(Service& service) : service_(service) {}

  Document get(std::string_view path);

 private:
  Document scrape(std::string_view path);

  Service& service_;
  std::atomic<int> scrapes_ = 0;
  std::mutex scraping_;
  os::TimePoint next_scrape_;
};

}  // namespace ibrelay::admin
