#include "admin/views/delta.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "admin/views/cells.hpp"

namespace ibrelay::admin {
namespace {

double total_at(const Json* entry, const Json::json_pointer& path) {
  if (entry == nullptr || !entry->contains(path)) return 0;
  double total = 0;
  // Iterating over a JSON number yields that number once, so this serves numbers and maps alike.
  for (const Json& count : entry->at(path)) total += count.get<double>();
  return total;
}

/// Returns a key that identifies an entry within its list, from one sample to the next.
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

double Delta::rate(const std::string& path) const {
  const Json::json_pointer pointer(path);
  const double growth = total_at(now, pointer) - total_at(before, pointer);
  return seconds > 0 ? std::max(growth, 0.0) / seconds : 0;
}

double Delta::byte_rate(const std::string& side) const {
  return rate("/from_" + side + "/bytes") +
         rate(side == "client" ? "/staging/pulled_bytes" : "/staging/pushed_bytes");
}

std::vector<Delta> deltas_in(const char* list, const Json& now, const Json& before) {
  if (!now.contains(list) || !before.contains(list)) return {};
  std::unordered_map<std::string, const Json*> earlier;
  for (const Json& entry : before.at(list)) earlier[identity_of(entry)] = &entry;
  const double seconds = now.value("uptime_seconds", 0.0) - before.value("uptime_seconds", 0.0);
  std::vector<Delta> deltas;
  for (const Json& entry : now.at(list)) {
    deltas.push_back({&entry, earlier[identity_of(entry)], seconds});
  }
  return deltas;
}

}  // namespace ibrelay::admin
