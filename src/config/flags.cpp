#include "config/flags.hpp"

#include <algorithm>
#include <iterator>

#include "config/key.hpp"

namespace ibrelay::config {
namespace {

template <typename Target>
void add_flags(const Keys<Target>& keys, const std::string& section, std::vector<FlagInfo>& flags) {
  const Target defaults;
  for (const auto& [info, read, show, not_applicable_reason] : keys) {
    if (info.placeholder.empty()) continue;
    const std::string key(info.name);
    std::string name = (section == "log" ? "--log-" : "--") + key;
    std::ranges::replace(name, '_', '-');
    std::string help = info.plain_help();
    help = help.substr(0, help.find(". "));
    if (!info.choices.empty()) help += ": " + info.expected;
    const std::string usual = info.required ? "" : show(defaults).text;
    flags.push_back({name, info.placeholder, help, usual, info.list, section, key, info.choices,
                     !info.map_keys.empty()});
  }
}

Node& child_of(Node& map, const std::string& key) {
  if (map.kind == Node::Kind::empty) map.kind = Node::Kind::map;
  const auto found = std::ranges::find(map.children, key, &Node::key);
  return found != map.children.end() ? *found : map.children.emplace_back(Node{.key = key});
}

/// A flag's value may be a YAML map. For a list, it may also be several values separated by commas.
std::vector<Node> values_of(const Flag& flag, const FlagInfo& info, Problems& problems) {
  const Origin origin{.key = flag.name};
  if ((info.repeatable || info.may_be_map) && flag.value.starts_with('{')) {
    return {parse_yaml(flag.value, origin, problems)};
  }
  std::vector<Node> values;
  for (std::size_t start = 0; start <= flag.value.size();) {
    const std::size_t end = info.repeatable ? flag.value.find(',', start) : std::string::npos;
    const std::string text = flag.value.substr(start, end - start);
    start += text.size() + 1;
    values.push_back({.kind = Node::Kind::scalar, .text = text, .origin = origin});
  }
  return values;
}

}  // namespace

const std::vector<FlagInfo>& all_flags() {
  static const std::vector<FlagInfo> flags = [] {
    std::vector<FlagInfo> all;
    add_flags(route_keys(), "routes", all);
    add_flags(top_level_keys(), "", all);
    add_flags(log_keys(), "log", all);
    return all;
  }();
  return flags;
}

void apply_flags(const std::vector<Flag>& flags, Node& root, Problems& problems) {
  const bool beside_file = !root.origin.file.empty();
  if (!beside_file) child_of(root, "routes").kind = Node::Kind::map;
  for (const Flag& flag : flags) {
    const Origin origin{.key = flag.name};
    const auto info = std::ranges::find(all_flags(), flag.name, &FlagInfo::name);
    if (info == all_flags().end()) {
      problems.add(origin, "unknown flag; see ibrelay run --help");
      continue;
    }
    if (beside_file && info->section == "routes") {
      problems.add(origin,
                   "belongs to a route, so with --config it goes in the file, as " + info->key);
      continue;
    }
    Node& node = child_of(info->section.empty() ? root : child_of(root, info->section), info->key);
    const bool is_first = node.origin.key != flag.name;
    std::vector<Node> values = values_of(flag, *info, problems);
    if (info->repeatable) {
      if (is_first) node = {.kind = Node::Kind::list, .key = info->key, .origin = origin};
      std::ranges::move(values, std::back_inserter(node.children));
    } else if (is_first) {
      node = std::move(values.front());
      node.key = info->key;
      node.origin = origin;
    } else {
      problems.add(origin, "given twice; keep one");
    }
  }
}

}  // namespace ibrelay::config
