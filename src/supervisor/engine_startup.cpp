#include "supervisor/engine_startup.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "admin/protocol/limits.hpp"
#include "admin/protocol/requests.hpp"

namespace ibrelay::supervisor {
namespace {

std::string path_of(int file) { return "/proc/self/fd/" + std::to_string(file); }

// Encodes text as an array of bytes, because JSON strings must be UTF-8 and files and paths need
// not be.
Json bytes_json(const std::string& text) {
  return std::vector<std::uint8_t>(text.begin(), text.end());
}

std::string bytes_from(const Json& json) {
  const std::vector<std::uint8_t> bytes = json;
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Json to_json(const config::Source& source) {
  Json flags = Json::array();
  for (const config::Flag& flag : source.flags) {
    flags.push_back({{"name", flag.name}, {"value", bytes_json(flag.value)}});
  }
  Json files = Json::array();
  for (const config::File& file : source.files) {
    files.push_back({{"path", bytes_json(file.path)}, {"text", bytes_json(file.text)}});
  }
  return {{"path", bytes_json(source.path)},
          {"text", bytes_json(source.text)},
          {"flags", flags},
          {"files", files}};
}

config::Source source_from(const Json& json) {
  config::Source source{bytes_from(json.at("path")), bytes_from(json.at("text"))};
  for (const Json& flag : json.at("flags")) {
    source.flags.push_back({flag.at("name"), bytes_from(flag.at("value"))});
  }
  for (const Json& file : json.at("files")) {
    source.files.push_back({bytes_from(file.at("path")), bytes_from(file.at("text"))});
  }
  return source;
}

Json to_json(const EngineStartup& startup) {
  Json drains = Json::array();
  for (const control::DrainTarget& target : startup.drains) {
    drains.push_back(admin::drain_request(target));
  }
  Json limits = Json::array();
  for (const control::RuntimeLimit& limit : startup.limits) {
    limits.push_back(admin::limit_request("limit", limit));
  }
  return {{"source", to_json(startup.source)},
          {"generation", startup.generation},
          {"memory_held_elsewhere", startup.memory_held_elsewhere},
          {"drains", drains},
          {"limited_clients", limits},
          {"inherited", to_json(startup.inherited)}};
}

EngineStartup startup_from(const Json& json) {
  EngineStartup startup{source_from(json.at("source")), json.at("generation"),
                        json.at("memory_held_elsewhere")};
  for (const Json& target : json.at("drains")) startup.drains.push_back(admin::target_of(target));
  startup.limits = admin::limits_in(json);
  startup.inherited = handover_from(json.at("inherited"));
  return startup;
}

void write_state_file(int file, const Json& state) {
  std::ofstream(path_of(file)) << admin::to_line(state);
}

Json read_state_file(int file) {
  Json state = Json::parse(std::ifstream(path_of(file)), nullptr, /*allow_exceptions=*/false);
  return state.is_object() ? state : Json::object();
}

}  // namespace ibrelay::supervisor
