#include "admin/schema.hpp"

#include <nlohmann/json.hpp>

#include "admin/service.hpp"
#include "config/key.hpp"

namespace ibrelay::admin {
namespace {

Json schema_of_key(const config::KeyInfo& key);

template <typename Target>
Json schema_of_map(const config::Keys<Target>& keys) {
  Json schema = {{"type", "object"}, {"additionalProperties", false}};
  for (const config::Key<Target>& key : keys) {
    schema["properties"][std::string(key.info.name)] = schema_of_key(key.info);
    // A key with an objection is required only beside some others.
    if (key.info.required && !key.objection) schema["required"].push_back(key.info.name);
  }
  return schema;
}

Json schema_of_entry(const config::KeyInfo& key) {
  Json scalar = {{"type", {"string", "number", "boolean"}}};
  const auto scalar_or = [&](Json map) {
    (map["type"] = scalar["type"]).push_back("object");
    return map;
  };
  if (key.name == "log") return schema_of_map(config::log_keys());
  if (key.name == "routes") return schema_of_map(config::route_keys());
  if (key.name == "workers") return scalar_or(schema_of_map(config::worker_keys()));
  if (key.name == "to") return scalar_or(schema_of_map(config::backend_keys()));
  if (key.name == "source") return scalar_or(schema_of_map(config::source_rule_keys()));
  if (key.name == "check") return scalar_or(schema_of_map(config::check_keys()));
  if (key.choices.empty()) return scalar;
  Json words = key.choices;
  for (const bool value : {true, false}) {
    if (std::ranges::count(key.choices, value ? "true" : "false") != 0) words.push_back(value);
  }
  return {{"enum", words}};
}

Json schema_of_key(const config::KeyInfo& key) {
  Json schema = schema_of_entry(key);
  // With anyOf, a validator would say only that no form fits, and not which key is wrong.
  if (key.list) {
    schema = {{"if", {{"type", "array"}}}, {"then", {{"items", schema}}}, {"else", schema}};
  }
  std::string text(key.help);
  if (!key.expected.empty()) text += (text.empty() ? "Give " : ". Give ") + key.expected;
  if (!text.empty()) schema["description"] = text + '.';
  return schema;
}

}  // namespace

std::string configuration_schema() {
  Json schema = schema_of_map(config::top_level_keys());
  // One file of a folder need not have routes.
  schema.erase("required");
  schema["$schema"] = "http://json-schema.org/draft-07/schema#";
  schema["title"] = "ibrelay configuration";
  schema["patternProperties"]["^x-"] = true;
  return schema.dump(2) + '\n';
}

}  // namespace ibrelay::admin
