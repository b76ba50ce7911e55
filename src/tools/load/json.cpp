#include <nlohmann/json.hpp>

#include "tools/load/report.hpp"

namespace ibrelay::load {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

Json settings_of(const Sweep& sweep) {
  const double seconds = std::chrono::duration<double>(sweep.duration).count();
  return {{"direction", name_of(sweep.direction)},
          {"connections", sweep.connections},
          {"window", sweep.resources.window},
          {"duration_seconds", sweep.count ? Json() : Json(seconds)},
          {"count", sweep.count ? Json(*sweep.count) : Json()},
          {"verify", sweep.verify},
          {"sleep", sweep.resources.sleep}};
}

Json entry_of(const Result& result) {
  Json entry{{"measure", name_of(result.quantity)},
             {"size", result.size},
             {"path", name_of(result.target.path)},
             {"address", result.target.address.to_string()},
             {"seconds", result.seconds()},
             {"messages_to_server", result.measurement.to_server},
             {"messages_to_client", result.measurement.to_client}};
  if (result.quantity == Quantity::throughput) {
    entry["messages_per_second"] = result.messages_per_second();
    entry["gigabits_per_second"] = result.gigabits_per_second();
  } else {
    entry["round_trip_us"] = {{"p50", result.round_trip_us(500)},
                              {"p99", result.round_trip_us(990)},
                              {"p99_9", result.round_trip_us(999)},
                              {"max", result.round_trip_us(1000)}};
  }
  return entry;
}

}  // namespace

std::string to_json(const Sweep& sweep, const Report& report) {
  Json results = Json::array();
  for (const Result& result : report.results) results.push_back(entry_of(result));
  const Json document{{"version", format_version},
                      {"settings", settings_of(sweep)},
                      {"results", results},
                      {"error", report.error.empty() ? Json() : Json(report.error)}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace ibrelay::load
