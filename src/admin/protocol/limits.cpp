#include "admin/protocol/limits.hpp"

#include <nlohmann/json.hpp>

#include "config/addresses.hpp"
#include "config/client_limits.hpp"

namespace ibrelay::admin {
namespace {

config::ClientLimit::Rate rate_in(const Json& request, const std::string& field,
                                  const config::Syntax<std::uint64_t>& syntax) {
  const Json value = request.value(field, Json());
  if (value.is_null()) return std::nullopt;
  if (value.is_number_unsigned() &&
      (value == config::ClientLimit::off || syntax.parse(value.dump()))) {
    return value.get<std::uint64_t>();
  }
  throw std::invalid_argument(field + " is out of range; give a whole number, or 0 for off");
}

}  // namespace

Json limit_request(std::string_view command, const control::RuntimeLimit& limit) {
  Json request = {{"command", command}, {"route", limit.route}};
  if (limit.clients.subnet) request["client"] = format_selector(limit.clients);
  if (!limit.clients.host.empty()) request["host"] = limit.clients.host;
  if (limit.max_bandwidth) request["max_bandwidth"] = *limit.max_bandwidth;
  if (limit.max_rate) request["max_rate"] = *limit.max_rate;
  return request;
}

control::RuntimeLimit scope_of(const Json& request) {
  control::RuntimeLimit limit{.route = request.value("route", "")};
  const std::string client = request.value("client", "");
  const std::string host = request.value("host", "");
  if (!client.empty() && !host.empty()) {
    throw std::invalid_argument("give a client or a host, not both");
  }
  try {
    if (!client.empty()) limit.clients.subnet = config::parse_subnet(client);
    if (!host.empty()) limit.clients.host = config::parse_host_nqn(host);
  } catch (const config::BadValue& error) {
    throw std::invalid_argument(error.what());
  }
  return limit;
}

control::RuntimeLimit limit_of(const Json& request) {
  control::RuntimeLimit limit = scope_of(request);
  limit.max_bandwidth = rate_in(request, "max_bandwidth", config::client_bandwidth_syntax());
  limit.max_rate = rate_in(request, "max_rate", config::client_rate_syntax());
  if (limit.clients == config::ClientSelector() || (!limit.max_bandwidth && !limit.max_rate)) {
    throw std::invalid_argument("a limit needs a client or a host, and max_bandwidth or max_rate");
  }
  return limit;
}

std::vector<control::RuntimeLimit> limits_in(const Json& status) {
  std::vector<control::RuntimeLimit> limits;
  for (const Json& entry : status.value("limited_clients", Json::array())) {
    limits.push_back(limit_of(entry));
  }
  return limits;
}

}  // namespace ibrelay::admin
