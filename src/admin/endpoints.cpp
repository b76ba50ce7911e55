#include "admin/endpoints.hpp"

#include <nlohmann/json.hpp>

#include "admin/metrics.hpp"

namespace ibrelay::admin {
namespace {

constexpr const char* status_page =
#include "status_page.inc"
    ;

Document readiness(const Json& status) {
  if (status.at("ready") == true) return {200, "ready\n"};
  if (status.at("stopping") == true) return {503, "stopping\n"};
  if (status.at("draining") == true) return {503, "draining\n"};
  return {503, "not listening on every route\n"};
}

}  // namespace

Document document_at(std::string_view path, Service& service) {
  if (path == "/") return {200, status_page, "text/html; charset=utf-8"};
  if (path != "/metrics" && path != "/healthz" && path != "/readyz" && path != "/status.json") {
    return {404, "there are /, /metrics, /healthz, /readyz and /status.json\n"};
  }
  const Json status = answer(service, {{"command", "status"}});
  if (status.contains("error")) return {503, status.value("error", "") + '\n'};
  if (path == "/healthz") return {200, "ok\n"};
  if (path == "/readyz") return readiness(status);
  if (path == "/status.json") return {200, to_line(status), "application/json"};
  return {200, to_metrics(status), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace ibrelay::admin
