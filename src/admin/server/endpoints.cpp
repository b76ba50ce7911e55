#include "admin/server/endpoints.hpp"

#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "admin/views/metrics.hpp"

namespace ibrelay::admin {
namespace {

constexpr const char* status_page =
#include "status_page.inc"
    ;

}  // namespace

HttpResponse Endpoints::get(std::string_view path) {
  if (path == "/") return {200, status_page, "text/html; charset=utf-8"};
  if (path == "/metrics" || path == "/status.json") return scrape(path);
  if (path != "/healthz" && path != "/readyz") {
    return {404, "there are /, /metrics, /healthz, /readyz and /status.json\n"};
  }
  const Json reply = answer(service_, {{"command", "ready"}});
  if (reply.contains("error")) return {503, reply.value("error", "") + '\n'};
  if (path == "/healthz") return {200, "ok\n"};
  if (reply.at("ready") == true) return {200, "ready\n"};
  return {503, reply.value("obstacle", "") + '\n'};
}

HttpResponse Endpoints::scrape(std::string_view path) {
  const auto leave = [](std::atomic<int>* count) { --*count; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> counted(&scrapes_);
  if (++scrapes_ > max_scrapes) return {503, "too many requests for the status; ask less often\n"};

  // Scrapes run one at a time, with a pause between them, so that a flood of them takes little of
  // the control thread's time.
  const std::scoped_lock lock(scraping_);
  std::this_thread::sleep_until(next_scrape_);
  const Json status = answer(service_, {{"command", "status"}});
  next_scrape_ = os::SteadyClock().now() + std::chrono::milliseconds(20);
  if (status.contains("error")) return {503, status.value("error", "") + '\n'};
  if (path == "/status.json") return {200, to_line(status), "application/json"};
  return {200, to_metrics(status), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace ibrelay::admin
