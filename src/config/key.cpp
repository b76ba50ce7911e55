#include "config/key.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/text.hpp"

namespace ibrelay::config {
namespace {

/// If some other map has this key, says where the key belongs.
std::optional<std::string_view> proper_place_of(std::string_view key) {
  using Place = std::pair<std::vector<std::string_view>, std::string_view>;
  static const std::array<Place, 6> places{{
      {names_of(top_level_keys()), "at the top level, with no indentation"},
      {names_of(route_keys()), "in an entry of routes"},
      {names_of(log_keys()), "under log"},
      {names_of(worker_keys()), "in an entry of workers"},
      {names_of(backend_keys()), "in an entry of to"},
      {names_of(check_keys()), "under check"},
  }};
  for (const auto& [names, place] : places) {
    if (std::ranges::find(names, key) != names.end()) return place;
  }
  return std::nullopt;
}

std::string advice_for(std::string_view key, std::span<const std::string_view> names) {
  if (const auto proper_place = proper_place_of(key))
    return fmt::format("misplaced key; it belongs {}", *proper_place);
  if (const auto guess = nearest(key, names)) {
    return fmt::format("unknown key; did you mean {}?", *guess);
  }
  if (key.find_first_of(":=") != std::string_view::npos) {
    return "unknown key; write \"key: value\", with a space after the colon";
  }
  return "unknown key; here a key is " + one_of(names);
}

}  // namespace

std::string KeyInfo::plain_help() const {
  std::string text(help);
  std::erase(text, '`');
  return text;
}

void check_key_names(const Node& node, std::span<const std::string_view> names,
                     Problems& problems) {
  if (node.kind == Node::Kind::scalar || node.kind == Node::Kind::list) {
    throw BadValue(fmt::format("expected \"key: value\" lines, not {}; here a key is {}",
                               node.kind == Node::Kind::list ? "a list" : quote(node.text),
                               one_of(names)));
  }
  for (const Node& child : node.children) {
    if (std::ranges::find(names, child.key) != names.end()) continue;
    // Problems far past the limit are counted but not listed, so advice for them would be wasted.
    const bool listed = problems.count() < 10 * Problems::max_listed;
    const std::string subject = child.origin.file.empty() ? quote(child.key) + ": " : "";
    problems.add(child.origin, subject + (listed ? advice_for(child.key, names) : "unknown key"));
  }
}

std::string key_or_flag(const Node& map, std::string_view key) {
  std::string name(key);
  if (!map.origin.file.empty() || !map.origin.key.empty()) return name;
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

std::string line_to_add(const Node& route, std::string_view key, std::string_view value) {
  if (const std::string flag = key_or_flag(route, key); flag != key) {
    return fmt::format("add {} {}", flag, value);
  }
  return fmt::format("add to this route:\n    {}: {}", key, value);
}

bool has_misspelling_of(const Node& map, std::string_view key) {
  return std::ranges::any_of(map.children, [&](const Node& child) {
    // With no space after its colon, a key is read together with its value.
    const std::string name = child.key.substr(0, child.key.find_first_of(":="));
    return !proper_place_of(child.key) && nearest(name, {&key, 1});
  });
}

void report_missing(const Node& map, const KeyInfo& key, Problems& problems) {
  if (has_misspelling_of(map, key.name)) return;
  problems.add({map.origin.file, map.origin.line, key_or_flag(map, key.name)},
               "missing; give " + key.expected);
}

}  // namespace ibrelay::config
