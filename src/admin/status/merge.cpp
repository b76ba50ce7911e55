#include "admin/status/merge.hpp"

#include <algorithm>
#include <map>

#include "admin/status/fields.hpp"

namespace ibrelay::admin {
namespace {

void merge_object(const Fields& fields, Json& sum, Json& other);

/// Calls `on_match` for each route or backend of `others` whose name is in `list`, and appends the
/// rest, marked as removed. Returns the index of the first that it appended.
std::size_t join_by_name(Json& list, auto& others, const auto& on_match) {
  std::map<std::string, std::size_t> places;
  const std::size_t own = list.size();
  for (std::size_t place = 0; place < own; ++place) places.emplace(list[place].at("name"), place);
  for (auto& other : others) {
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

void add_number(Json& sum, const Json& value) {
  sum = (sum.is_null() ? 0 : sum.get<std::uint64_t>()) + value.get<std::uint64_t>();
}

void add_ports(Json& list, const Json& others) {
  for (const Json& other : others) {
    const auto is_same = [&](const Json& each) {
      return each.at("device") == other.at("device") && each.at("port") == other.at("port");
    };
    if (std::none_of(list.begin(), list.end(), is_same)) list.push_back(other);
  }
}

void merge_field(const Field& field, Json& sum, Json& value) {
  switch (field.type) {
    case FieldType::attribute: break;
    case FieldType::counter:
    case FieldType::gauge: add_number(sum, value); break;
    case FieldType::counter_map:
      for (const auto& [key, count] : value.items()) add_number(sum[key], count);
      break;
    case FieldType::minimum: sum = std::min(sum, value); break;
    case FieldType::oldest:
      // `at` is empty if there is no command. One that is under a millisecond old has 0 seconds.
      if (sum.at("at") == "" || value.at("seconds") > sum.at("seconds")) sum = value;
      break;
    case FieldType::object: merge_object(field.fields, sum, value); break;
    case FieldType::named_list:
      join_by_name(sum, value,
                   [&](Json& entry, Json& other) { merge_object(field.fields, entry, other); });
      break;
    case FieldType::port_list: add_ports(sum, value); break;
    case FieldType::engine_list:
      for (Json& entry : value) sum.push_back(std::move(entry));
      break;
  }
}

/// Either object may lack a field, because its engine may be of another version. This moves values
/// out of `other`.
void merge_object(const Fields& fields, Json& sum, Json& other) {
  for (const Field& field : fields) {
    const auto value = other.find(field.name);
    if (field.type == FieldType::attribute || value == other.end() || value->is_null()) continue;
    if (Json& own = sum[field.name]; own.is_null()) {
      own = std::move(*value);
    } else {
      merge_field(field, own, *value);
    }
  }
}

/// Resets every field that describes the present, so that a merge takes only the counters.
void reset_gauges(const Fields& fields, Json& object) {
  for (const Field& field : fields) {
    const auto value = object.find(field.name);
    if (value == object.end()) continue;
    switch (field.type) {
      case FieldType::attribute:
      case FieldType::counter:
      case FieldType::counter_map: break;
      case FieldType::gauge: *value = 0U; break;
      case FieldType::minimum: *value = nullptr; break;
      case FieldType::oldest: *value = {{"seconds", 0.0}, {"at", ""}}; break;
      case FieldType::object: reset_gauges(field.fields, *value); break;
      case FieldType::named_list:
        for (Json& entry : *value) reset_gauges(field.fields, entry);
        break;
      case FieldType::port_list:
      case FieldType::engine_list: object.erase(value); break;
    }
  }
}

void keep_removed_entries(const Fields& fields, Json& object, const Json& earlier) {
  for (const Field& field : fields) {
    if (field.type != FieldType::named_list) continue;
    Json& list = object.at(field.name);
    const std::size_t first_kept =
        join_by_name(list, earlier.at(field.name), [&](Json& entry, const Json& before) {
          keep_removed_entries(field.fields, entry, before);
        });
    for (std::size_t place = first_kept; place < list.size(); ++place) {
      reset_gauges(field.fields, list[place]);
    }
  }
}

void hide_removed(Json& list) {
  std::erase_if(list.get_ref<Json::array_t&>(), [](const Json& entry) {
    return entry.value("removed", false) && entry.at("connections") == 0;
  });
}

}  // namespace

Json merge_status(std::vector<Json> statuses) {
  Json merged = std::move(statuses.at(0));
  for (auto other = statuses.begin() + 1; other != statuses.end(); ++other) {
    merge_object(status_fields(), merged, *other);
  }
  hide_removed(merged.at("routes"));
  for (Json& route : merged.at("routes")) hide_removed(route.at("backends"));
  return merged;
}

void keep_removed(Json& status, const Json& earlier) {
  keep_removed_entries(status_fields(), status, earlier);
}

Json final_counters(Json status, const Json* earlier) {
  reset_gauges(status_fields(), status);
  Json others = earlier != nullptr ? *earlier : Json::object();
  merge_object(status_fields(), status, others);
  return status;
}

}  // namespace ibrelay::admin
