#include "config/flags.hpp"

#include <algorithm>

#include "config/key.hpp"

namespace ibrelay::config {
namespace {

template <typename Target>
void add_flags(const Keys<Target>& keys, const std::string& section, std::vector<FlagInfo>& flags) {
  const Target defaults;
  for (const auto& [info, read, show, objection] : keys) {
    if (info.placeholder.empty()) continue;
    const std::string key(info.name);
    std::string name = (section == "log" ? "--log-" : "--") + key;
    std::ranges::replace(name, '_', '-');
    std::string help(info.help);
    if (!info.choices.empty()) help += ": " + info.expected;
    const std::string usual = info.required ? "" : show(defaults).text;
    flags.push_back({name, info.placeholder, help, usual, info.list, section, key, info.choices,
                     info.may_be_map});
  }
}

Node& child_of(Node& map, const std::string& key) {
  if (map.kind == Node::Kind::empty) map.kind = Node::Kind::map;
  const auto found = std::ranges::find(map.children, key, &Node::key);
  return found != map.children.end() ? *found : map.children.emplace_back(Node{.key = key});
}

bool is_map(const Flag& flag) { return flag.value.starts_with('{'); }

/// An entry of a list may be a YAML map, or several plain values between commas.
void add_items(const Flag& flag, Node& list, Problems& problems) {
  if (is_map(flag)) {
    list.children.push_back(parse_yaml(flag.value, list.origin, problems));
    return;
  }
  for (std::size_t start = 0; start <= flag.value.size();) {
    const std::string item = flag.value.substr(start, flag.value.find(',', start) - start);
    start += item.size() + 1;
    list.children.push_back({.kind = Node::Kind::scalar, .text = item, .origin = list.origin});
  }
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
    if (node.origin.key != flag.name) {
      const auto kind = info->repeatable ? Node::Kind::list : Node::Kind::scalar;
      node = {.kind = kind, .text = flag.value, .key = info->key, .origin = origin};
    } else if (!info->repeatable) {
      problems.add(origin, "given twice; keep one");
    }
    if (info->repeatable) add_items(flag, node, problems);
    if (info->may_be_map && is_map(flag)) {
      node.kind = Node::Kind::map;
      node.children = parse_yaml(flag.value, origin, problems).children;
    }
  }
}

}  // namespace ibrelay::config
