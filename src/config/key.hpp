#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "config/node.hpp"
#include "config/values.hpp"

// A table of keys says how one kind of map is read, printed, and offered as flags.
namespace ibrelay::config {

struct KeyInfo {
  std::string_view name;
  std::string_view help;
  std::string placeholder;
  std::string expected;
  bool required = false;
  bool list = false;
  std::vector<std::string> choices;
  /// Its value may be a map, though it is no list.
  bool may_be_map = false;
};

template <typename Target>
struct Key {
  KeyInfo info;
  /// Reads the key's value. Throws BadValue, or adds the problems of the node's parts.
  std::function<void(const Node&, Target&, Problems&)> read;
  /// Gives the key's value for printing. A key whose node is empty is not printed.
  std::function<Node(const Target&)> show;
  /// Why the key means nothing beside the keys read before it; empty if it does. May be null.
  std::function<std::string(const Target&)> objection;
};

template <typename Target>
using Keys = std::vector<Key<Target>>;

/// Converts between a member's type and its syntax's, whose range fits the member.
template <typename To, typename From>
To convert(const From& from) {
  if constexpr (requires { from.has_value(); }) {
    return from ? To(static_cast<typename To::value_type>(*from)) : To();
  } else {
    return static_cast<To>(from);
  }
}

template <typename Value>
KeyInfo describe_key(std::string_view name, const Syntax<Value>& syntax, std::string_view help) {
  return {name, help, syntax.placeholder, syntax.expected, false, false, syntax.choices};
}

/// A key that holds one value. `member` is a pointer to a member, or a function that finds one.
template <typename Target, typename Member, typename Value>
Key<Target> field(std::string_view name, Member member, const Syntax<Value>& syntax,
                  std::string_view help) {
  return {describe_key(name, syntax, help),
          [=](const Node& node, Target& target, Problems& /*problems*/) {
            auto& place = std::invoke(member, target);
            place = convert<std::remove_cvref_t<decltype(place)>>(read_value(node, syntax));
          },
          [=](const Target& target) {
            return Node::scalar(syntax.format(convert<Value>(std::invoke(member, target))));
          }};
}

template <typename Target>
std::vector<std::string_view> names_of(const Keys<Target>& keys) {
  std::vector<std::string_view> names;
  names.reserve(keys.size());
  for (const Key<Target>& key : keys) names.push_back(key.info.name);
  return names;
}

/// Throws BadValue unless `node` is a map or empty, and reports each key that is not in `names`.
void check_key_names(const Node& node, std::span<const std::string_view> names, Problems& problems);
/// How the user would add `key` to this map.
std::string key_or_flag(const Node& map, std::string_view key);
/// Ends a message with what the user must add to this route: a line of YAML, or a flag.
std::string line_to_add(const Node& route, std::string_view key, std::string_view value);
/// Reports that a required key is missing, unless a misspelling of it has been reported.
void report_missing(const Node& map, const KeyInfo& key, Problems& problems);

/// Reads in the order of the table, so a key may depend on those above it.
template <typename Target>
void read_map(const Node& node, const Keys<Target>& keys, Target& target, Problems& problems) {
  check_key_names(node, names_of(keys), problems);
  for (const Key<Target>& key : keys) {
    const Node* value = node.find(key.info.name);
    const auto objection = [&] { return key.objection ? key.objection(target) : ""; };
    if (value == nullptr) {
      if (key.info.required && objection().empty()) report_missing(node, key.info, problems);
    } else if (const std::string why = objection(); !why.empty()) {
      problems.add(value->origin, why);
    } else {
      problems.attempt(value->origin, [&] { key.read(*value, target, problems); });
    }
  }
}

template <typename Target>
Node show_map(const Keys<Target>& keys, const Target& target) {
  Node map{.kind = Node::Kind::map};
  for (const Key<Target>& key : keys) {
    if (key.objection && !key.objection(target).empty()) continue;
    Node value = key.show(target);
    value.key = key.info.name;
    if (value.kind != Node::Kind::empty) map.children.push_back(std::move(value));
  }
  return map;
}

/// Prints a list. With no items the node is empty, so its key is not printed.
template <typename Item, typename Show>
Node show_list(const std::vector<Item>& items, const Show& show) {
  Node list{.kind = items.empty() ? Node::Kind::empty : Node::Kind::list};
  for (const Item& item : items) list.children.push_back(show(item));
  return list;
}

const Keys<Config>& top_level_keys();
const Keys<log::Settings>& log_keys();
const Keys<Workers>& worker_keys();
const Keys<Route>& route_keys();
const Keys<Backend>& backend_keys();
const Keys<SourceRule>& source_rule_keys();
const Keys<Check>& check_keys();

/// Absent if the protocol or the listen address could not be read, which has then been reported.
/// Like an unreadable backend, such a route is left out, so later checks see only whole addresses.
std::optional<Route> read_route(const Node& node, Problems& problems);
Node show_route(const Route& route);

}  // namespace ibrelay::config
