#include "admin/views/config_schema.hpp"

#include <nlohmann/json.hpp>

#include "admin/protocol/service.hpp"
#include "config/key.hpp"

namespace ibrelay::admin {
namespace {

Json scalar_schema() { return {{"type", {"string", "number", "boolean"}}}; }

Json schema_of_scalar(const config::KeyInfo& key) {
  if (key.choices.empty()) return scalar_schema();
  Json words = key.choices;
  for (const bool value : {true, false}) {
    if (std::ranges::count(key.choices, value ? "true" : "false") != 0) words.push_back(value);
  }
  return {{"enum", words}};
}

Json schema_of_map(const std::vector<config::KeyInfo>& keys);

Json schema_of_key(const config::KeyInfo& key) {
  Json schema = key.map_keys.empty() ? schema_of_scalar(key) : schema_of_map(key.map_keys);
  if (!key.map_keys.empty() && !key.map_only) {
    (schema["type"] = scalar_schema()["type"]).push_back("object");
  }
  // With anyOf, a validator would say only that no form fits, and not which key is wrong.
  if (key.list) {
    schema = {{"if", {{"type", "array"}}}, {"then", {{"items", schema}}}, {"else", schema}};
  }
  std::string text = key.plain_help();
  if (!key.expected.empty()) text += (text.empty() ? "Give " : ". Give ") + key.expected;
  if (!text.empty()) schema["description"] = text + '.';
  return schema;
}

Json schema_of_map(const std::vector<config::KeyInfo>& keys) {
  Json schema = {{"type", "object"}, {"additionalProperties", false}};
  for (const config::KeyInfo& key : keys) {
    schema["properties"][std::string(key.name)] = schema_of_key(key);
    if (key.required) schema["required"].push_back(key.name);
  }
  return schema;
}

}  // namespace

std::string configuration_schema() {
  Json schema = schema_of_map(config::describe_map(config::top_level_keys()));
  // `routes` is not required, because the file may be one of several in a configuration folder.
  schema.erase("required");
  schema["$schema"] = "http://json-schema.org/draft-07/schema#";
  schema["title"] = "ibrelay configuration";
  schema["patternProperties"]["^x-"] = true;
  return schema.dump(2) + '\n';
}

}  // namespace ibrelay::admin
