#include "admin/merge.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace ibrelay::admin {
namespace {

// The numbers that can fall. Every other in a route, a backend or the memory is a counter.
const std::set<std::string_view> levels{
    "connections", "credits",      "credits_in_use", "blocked",     "bytes_in_use",
    "used_bytes",  "locked_bytes", "borrowed_bytes", "outstanding", "set_aside_bytes"};
const std::set<std::string_view> limits{"capacity", "limit_bytes", "locked_limit_bytes"};
constexpr std::string_view low_water_key = "credits_low_water";
constexpr std::string_view oldest_key = "oldest";
constexpr std::array joined_lists{"engines", "workers", "connections", "storage_clients",
                                  "clients"};

void add_named(Json& list, const Json& others);

/// Goes by the shape alone, because an engine of another version may have other fields.
void add_numbers(Json& sum, const Json& other) {
  for (const auto& [key, value] : other.items()) {
    if (limits.contains(key) || value.is_null()) continue;
    Json& mine = sum[key];
    if (mine.is_null()) {
      mine = value;
    } else if (key == oldest_key) {
      if (value.at("seconds") > mine.at("seconds")) mine = value;
    } else if (mine.is_object() && value.is_object()) {
      add_numbers(mine, value);
    } else if (key == "backends") {
      add_named(mine, value);
    } else if (key == low_water_key) {
      mine = std::min(mine, value);
    } else if (mine.is_number_integer() && value.is_number_integer()) {
      mine = mine.get<std::uint64_t>() + value.get<std::uint64_t>();
    }
  }
}

/// Calls `on_match` for each route or backend of `others` that `list` has by name, and appends the
/// rest as removed. Returns where those begin.
template <typename OnMatch>
std::size_t join_named(Json& list, const Json& others, OnMatch on_match) {
  std::map<std::string, std::size_t> places;
  const std::size_t own = list.size();
  for (std::size_t place = 0; place < own; ++place) places.emplace(list[place].at("name"), place);
  for (const Json& other : others) {
    const auto [place, is_new] = places.emplace(other.at("name"), list.size());
    if (!is_new) {
      on_match(list[place->second], other);
      continue;
    }
    list.push_back(other);
    list.back()["removed"] = true;
    if (!other.contains("listening")) continue;
    list.back().update(
        {{"listening", false}, {"ready", false}, {"obstacle", "a reload has removed it"}});
  }
  return own;
}

void add_named(Json& list, const Json& others) { join_named(list, others, add_numbers); }

void hide_removed(Json& list) {
  std::erase_if(list.get_ref<Json::array_t&>(), [](const Json& entry) {
    return entry.value("removed", false) && entry.at("connections") == 0;
  });
}

void add_ports(Json& list, const Json& others) {
  for (const Json& other : others) {
    const auto is_same = [&](const Json& each) {
      return each.at("device") == other.at("device") && each.at("port") == other.at("port");
    };
    if (std::none_of(list.begin(), list.end(), is_same)) list.push_back(other);
  }
}

void clear_levels(Json& part) {
  for (const auto& [key, value] : part.items()) {
    if (key == oldest_key) {
      value = {{"seconds", 0.0}, {"at", ""}};
    } else if (value.is_structured()) {
      clear_levels(value);
    } else if (levels.contains(key)) {
      value = 0U;
    } else if (key == low_water_key) {
      value = nullptr;
    }
  }
}

void keep_named(Json& list, const Json& earlier) {
  const std::size_t first_kept = join_named(list, earlier, [](Json& entry, const Json& before) {
    if (entry.contains("backends")) keep_named(entry["backends"], before.at("backends"));
  });
  for (std::size_t place = first_kept; place < list.size(); ++place) clear_levels(list[place]);
}

}  // namespace

Json merge_status(std::vector<Json> statuses) {
  Json whole = std::move(statuses.at(0));
  for (auto other = statuses.begin() + 1; other != statuses.end(); ++other) {
    add_numbers(whole.at("memory"), other->at("memory"));
    add_named(whole.at("routes"), other->at("routes"));
    add_ports(whole.at("ports"), other->at("ports"));
    for (const char* list : joined_lists) {
      for (Json& entry : (*other)[list]) whole[list].push_back(std::move(entry));
    }
  }
  hide_removed(whole.at("routes"));
  for (Json& route : whole.at("routes")) hide_removed(route.at("backends"));
  return whole;
}

void keep_removed(Json& status, const Json& earlier) {
  keep_named(status.at("routes"), earlier.at("routes"));
}

Json counts_left_by(Json status, const Json* earlier) {
  for (const char* list : joined_lists) status.erase(list);
  status["ports"] = Json::array();
  clear_levels(status);
  if (earlier != nullptr) add_named(status.at("routes"), earlier->at("routes"));
  return status;
}

}  // namespace ibrelay::admin
