#include "admin/merge.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

namespace ibrelay::admin {
namespace {

// Any other number in a route, a backend or the memory only grows.
const std::set<std::string_view> levels{"connections",  "credits",    "credits_in_use", "blocked",
                                        "bytes_in_use", "used_bytes", "locked_bytes"};
const std::set<std::string_view> limits{"capacity", "limit_bytes", "locked_limit_bytes"};
constexpr std::string_view low_water_key = "credits_low_water";
constexpr std::array joined_lists{"engines", "workers", "connections"};

void add_named(Json& list, const Json& others);

/// Goes by the shape alone, because an engine of another version may have other fields.
void add_numbers(Json& sum, const Json& other) {
  for (const auto& [key, value] : other.items()) {
    if (limits.contains(key) || value.is_null()) continue;
    Json& mine = sum[key];
    if (mine.is_null()) {
      mine = value;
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

/// Routes or backends. One that the current engine lacks is shown while it has connections.
void add_named(Json& list, const Json& others) {
  for (const Json& other : others) {
    const auto same = std::find_if(list.begin(), list.end(), [&](const Json& each) {
      return each.at("name") == other.at("name");
    });
    if (same != list.end()) {
      add_numbers(*same, other);
    } else if (other.at("connections") != 0) {
      list.push_back(other);
      if (other.contains("removed")) list.back().update({{"removed", true}, {"listening", false}});
    }
  }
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
    if (value.is_structured()) {
      clear_levels(value);
    } else if (levels.contains(key)) {
      value = 0U;
    } else if (key == low_water_key) {
      value = nullptr;
    }
  }
}

}  // namespace

Json merge_status(const std::vector<Json>& statuses) {
  Json whole = statuses.at(0);
  for (auto other = statuses.begin() + 1; other != statuses.end(); ++other) {
    add_numbers(whole.at("memory"), other->at("memory"));
    add_named(whole.at("routes"), other->at("routes"));
    add_ports(whole.at("ports"), other->at("ports"));
    for (const char* list : joined_lists) {
      for (const Json& entry : other->value(list, Json::array())) whole[list].push_back(entry);
    }
  }
  return whole;
}

Json counts_left_by(Json status) {
  for (const char* list : joined_lists) status.erase(list);
  status["ports"] = Json::array();
  clear_levels(status);
  return status;
}

}  // namespace ibrelay::admin
