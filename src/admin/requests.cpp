#include "admin/requests.hpp"

#include <nlohmann/json.hpp>

#include "config/text.hpp"

namespace ibrelay::admin {

control::DrainTarget target_of(const Json& request) {
  return {request.value("route", ""), request.value("backend", "")};
}

std::optional<os::Duration> deadline_of(const Json& request) {
  if (!request.contains("deadline_seconds")) return std::nullopt;
  const std::chrono::duration<double> deadline(request.at("deadline_seconds").get<double>());
  if (deadline.count() < 0 || deadline > longest_deadline) {
    throw std::invalid_argument("the deadline must be from 0 to a week");
  }
  return std::chrono::duration_cast<os::Duration>(deadline);
}

config::Source read_again(const config::Source& source) {
  if (source.path.empty()) {
    throw std::invalid_argument("this relay was started without --config, so it has no file");
  }
  return config::read_source(source.path, source.flags);
}

Json readiness_in(const Json& status) {
  if (status.at("ready") == true) return {{"ready", true}, {"obstacle", ""}};
  const char* obstacle = "not listening on every route";
  if (status.at("draining") == true) obstacle = "draining";
  if (status.at("stopping") == true) obstacle = "stopping";
  return {{"ready", false}, {"obstacle", status.value("obstacle", obstacle)}};
}

void refuse_command(const std::string& command) {
  throw std::invalid_argument(command == "upgrade"
                                  ? "this relay was started without --supervise; restart it instead"
                                  : "this relay has no command " + config::quote(command));
}

}  // namespace ibrelay::admin
