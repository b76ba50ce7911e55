#include "admin/protocol/requests.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "config/addresses.hpp"
#include "config/text.hpp"

namespace ibrelay::admin {

std::string command_of(const Json& request) { return request.at("command"); }

control::DrainTarget target_of(const Json& request) {
  control::DrainTarget target{request.value("route", ""), request.value("backend", "")};
  if (!request.contains("client")) return target;
  if (!target.backend.empty()) throw std::invalid_argument("give a client or a backend, not both");
  try {
    target.clients = config::parse_subnet(request.at("client").get<std::string>());
  } catch (const config::BadValue& error) {
    throw std::invalid_argument(error.what());
  }
  return target;
}

Json request_about(std::string_view command, const Selection& what) {
  Json request = {{"command", command}, {"route", what.route}, {"backend", what.backend}};
  if (!what.client.empty()) request["client"] = what.client;
  return request;
}

Json drain_request(const control::DrainTarget& target) {
  return request_about("drain", {target.route, target.backend,
                                 target.clients ? config::format_subnet(*target.clients) : ""});
}

Json origin_json(const config::Source& source) {
  Json flags = Json::array();
  for (const config::Flag& flag : source.flags)
    flags.push_back(Json::array({flag.name, flag.value}));
  return {{"path", source.path.empty() ? "" : std::filesystem::absolute(source.path).string()},
          {"flags", flags}};
}

std::optional<os::Duration> deadline_of(const Json& request) {
  if (!request.contains("deadline_seconds")) return std::nullopt;
  const std::chrono::duration<double> deadline(request.at("deadline_seconds").get<double>());
  if (deadline.count() < 0 || deadline > max_deadline) {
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

void refuse_command(const std::string& command) {
  throw std::invalid_argument(command == "upgrade"
                                  ? "this relay was started without --supervise; restart it instead"
                                  : "this relay has no command " + config::quote(command));
}

}  // namespace ibrelay::admin
