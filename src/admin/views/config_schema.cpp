#include "admin/views/config_schema.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "admin/protocol/service.hpp"
#include "config/key.hpp"

namespace ibrelay::admin {
namespace {

/// The schemas of those keys of one map whose values are themselves maps, by name. A name may mean
/// different things in different maps: a route's `source` may be a map, but a backend's may not.
using NestedMaps = std::map<std::string_view, Json>;

Json scalar_schema() { return {{"type", {"string", "number", "boolean"}}}; }

Json scalar_or(Json map) {
  (map["type"] = scalar_schema()["type"]).push_back("object");
  return map;
}

Json schema_of_scalar(const config::KeyInfo& key) {
  if (key.choices.empty()) return scalar_schema();
  Json words = key.choices;
  for (const bool value : {true, false}) {
    if (std::ranges::count(key.choices, value ? "true" : "false") != 0) words.push_back(value);
  }
  return {{"enum", words}};
}

Json schema_of_key(const config::KeyInfo& key, const NestedMaps& nested) {
  Json schema = nested.contains(key.name) ? nested.at(key.name) : schema_of_scalar(key);
  // With anyOf, a validator would say only that no form fits, and not which key is wrong.
  if (key.list) {
    schema = {{"if", {{"type", "array"}}}, {"then", {{"items", schema}}}, {"else", schema}};
  }
  std::string text(key.help);
  if (!key.expected.empty()) text += (text.empty() ? "Give " : ". Give ") + key.expected;
  if (!text.empty()) schema["description"] = text + '.';
  return schema;
}

template <typename Target>
Json schema_of_map(const config::Keys<Target>& keys, const NestedMaps& nested = {}) {
  Json schema = {{"type", "object"}, {"additionalProperties", false}};
  for (const config::Key<Target>& key : keys) {
    schema["properties"][std::string(key.info.name)] = schema_of_key(key.info, nested);
    // A key that applies only beside certain other keys is not always required.
    if (key.info.required && !key.objection) schema["required"].push_back(key.info.name);
  }
  return schema;
}

}  // namespace

std::string configuration_schema() {
  const Json check = scalar_or(schema_of_map(config::check_keys()));
  const Json backend = scalar_or(schema_of_map(config::backend_keys(), {{"check", check}}));
  const Json source_rule = scalar_or(schema_of_map(config::source_rule_keys()));
  const Json route = schema_of_map(config::route_keys(),
                                   {{"to", backend}, {"source", source_rule}, {"check", check}});
  Json schema = schema_of_map(config::top_level_keys(),
                              {{"log", schema_of_map(config::log_keys())},
                               {"workers", scalar_or(schema_of_map(config::worker_keys()))},
                               {"routes", route}});
  // `routes` is not required, because the file may be one of several in a configuration folder.
  schema.erase("required");
  schema["$schema"] = "http://json-schema.org/draft-07/schema#";
  schema["title"] = "ibrelay configuration";
  schema["patternProperties"]["^x-"] = true;
  return schema.dump(2) + '\n';
}

}  // namespace ibrelay::admin
