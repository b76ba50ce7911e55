#include "admin/changes.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "admin/cells.hpp"

namespace ibrelay::admin {
namespace {

double total_at(const Json* entry, const Json::json_pointer& path) {
  if (entry == nullptr || !entry->contains(path)) return 0;
  double total = 0;
  // A number is a range of itself alone.
  for (const Json& count : entry->at(path)) total += count.get<double>();
  return total;
}

/// What tells an entry from the others of its list.
std::string identity_of(const Json& entry) {
  if (entry.contains("id")) return cell(entry, "engine") + '/' + cell(entry, "id");
  if (entry.contains("name")) return cell(entry, "name");
  std::string identity;
  for (const char* key : {"engine", "address", "route", "backend"}) {
    identity += entry.at(key).dump();
  }
  return identity;
}

}  // namespace

double Change::rate(const std::string& path) const {
  const Json::json_pointer pointer(path);
  const double growth = total_at(now, pointer) - total_at(before, pointer);
  return seconds > 0 ? std::max(growth, 0.0) / seconds : 0;
}

double Change::byte_rate(const std::string& side) const {
  return rate("/from_" + side + "/bytes") +
         rate(side == "client" ? "/staging/pulled_bytes" : "/staging/pushed_bytes");
}

bool Change::is_held_up(const std::string& side) const {
  return now->at("from_" + side).at("blocked") != 0 || rate("/from_" + side + "/window_full") > 0;
}

std::string Change::slow_side() const {
  // A stalled server matters more than the limit that its commands passed on the way.
  const bool is_stalled =
      has_old_command(*now) && now->at("commands").at("oldest").at("at") != "waiting";
  if (rate("/throttle/waits") > 0 && !is_stalled) return "LIMIT";
  if (has_old_command(*now)) {
    const std::string place = cell(now->at("commands").at("oldest"), "at");
    if (place == "waiting") return "STAGING";
    return place == "server" ? "SERVER" : "CLIENT";
  }
  // A sender runs out of credit when the opposite side takes messages more slowly.
  if (is_held_up("client")) return is_held_up("server") ? "BOTH" : "SERVER";
  if (is_held_up("server")) return "CLIENT";
  return rate("/staging/waits") > 0 ? "STAGING" : "-";
}

std::vector<Change> changes_in(const char* list, const Json& now, const Json& before) {
  if (!now.contains(list) || !before.contains(list)) return {};
  std::unordered_map<std::string, const Json*> earlier;
  for (const Json& entry : before.at(list)) earlier[identity_of(entry)] = &entry;
  const double seconds = now.value("uptime_seconds", 0.0) - before.value("uptime_seconds", 0.0);
  std::vector<Change> changes;
  for (const Json& entry : now.at(list)) {
    changes.push_back({&entry, earlier[identity_of(entry)], seconds});
  }
  return changes;
}

bool has_old_command(const Json& entry) {
  return entry.contains("commands") && entry.at("commands").at("oldest").at("seconds") >= 1;
}

}  // namespace ibrelay::admin
