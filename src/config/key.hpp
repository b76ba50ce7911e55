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

/// The declaration of a key. The flags, the JSON Schema and the tables of docs/configuration.md are
/// all made from these. Run scripts/update-key-tables after changing one.
struct KeyInfo {
  std::string_view name;
  /// What the key does, in sentences with no full stop after the last. Keys and values are in
  /// backquotes. --help shows only the first sentence.
  std::string_view help;
  /// What --help calls the value. A key without one has no flag.
  std::string placeholder;
  /// The valid values, as a phrase that completes "give ...".
  std::string expected;
  bool required = false;
  /// The value may be a list, and the members below then describe each of its items.
  bool list = false;
  /// All the valid values, if they are a few words.
  std::vector<std::string> choices;
  /// If the value may be a map, these are the keys of that map.
  std::vector<KeyInfo> map_keys;
  /// The value must be a map, and has no scalar form.
  bool map_only = false;

  /// For the manual: the default, where Key::show does not give it.
  std::string_view default_text;
  /// For the manual: the valid values, where a later check allows fewer than `expected`.
  std::string narrower_range;
  /// For the manual: a later check rejects the key on a `tcp` or `udp` route.
  bool rdma_only = false;

  /// `help` without its backquotes.
  [[nodiscard]] std::string plain_help() const;
};

template <typename Target>
struct Key {
  KeyInfo info;
  /// Reads the key's value. Throws BadValue, or adds the problems of the node's parts.
  std::function<void(const Node&, Target&, Problems&)> read;
  /// Gives the key's value for printing. A key whose node is empty is not printed.
  std::function<Node(const Target&)> show;
  /// Returns why the key does not apply, given the keys that were read before it, or an empty
  /// string if it does apply. It is null for a key that always applies.
  std::function<std::string(const Target&)> not_applicable_reason;

  [[nodiscard]] bool applies_to(const Target& target) const {
    return !not_applicable_reason || not_applicable_reason(target).empty();
  }
};

template <typename Target>
using Keys = std::vector<Key<Target>>;

/// Converts between a member's type and the type of its Syntax, whose range must fit the member.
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

/// Describes a map, for KeyInfo::map_keys. A key that does not always apply is not required there.
template <typename Target>
std::vector<KeyInfo> describe_map(const Keys<Target>& keys) {
  std::vector<KeyInfo> infos;
  for (const Key<Target>& key : keys)
    infos.emplace_back(key.info).required &= !key.not_applicable_reason;
  return infos;
}

template <typename Target>
Key<Target> with_default_text(std::string_view text, Key<Target> key) {
  key.info.default_text = text;
  return key;
}

/// Throws BadValue unless `node` is a map or empty, and reports each key that is not in `names`.
void check_key_names(const Node& node, std::span<const std::string_view> names, Problems& problems);
/// Returns the key's name, or the name of its flag if the map came from the command line.
std::string key_or_flag(const Node& map, std::string_view key);
/// Returns the end of a message, which shows the line of YAML or the flag to add to this route.
std::string line_to_add(const Node& route, std::string_view key, std::string_view value);
/// Whether the map has an unknown key that is most likely meant to be this one.
bool has_misspelling_of(const Node& map, std::string_view key);
/// Reports that a required key is missing, unless a misspelling of it has been reported.
void report_missing(const Node& map, const KeyInfo& key, Problems& problems);

/// Reads in the order of the table, so a key may depend on those above it. A required key that does
/// not always apply is left for the caller to require. Returns whether there was no problem. If
/// there was, `target` lacks some of what the user wrote, and a check of it could report mistakes
/// that the user did not make.
template <typename Target>
bool read_map(const Node& node, const Keys<Target>& keys, Target& target, Problems& problems) {
  const std::size_t earlier_problems = problems.count();
  check_key_names(node, names_of(keys), problems);
  for (const Key<Target>& key : keys) {
    const Node* value = node.find(key.info.name);
    if (value == nullptr) {
      if (key.info.required && !key.not_applicable_reason) report_missing(node, key.info, problems);
    } else if (!key.applies_to(target)) {
      problems.add(value->origin, key.not_applicable_reason(target));
    } else {
      problems.attempt(value->origin, [&] { key.read(*value, target, problems); });
    }
  }
  return problems.count() == earlier_problems;
}

template <typename Target>
Node show_map(const Keys<Target>& keys, const Target& target) {
  Node map{.kind = Node::Kind::map};
  for (const Key<Target>& key : keys) {
    if (!key.applies_to(target)) continue;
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
/// The keys that no preset needs to list, since they are not specific to a kind of route.
const Keys<Route>& common_route_keys();
/// Those, and the keys of all presets.
const Keys<Route>& route_keys();
const Keys<Backend>& backend_keys();
const Keys<SourceRule>& source_rule_keys();
const Keys<Check>& check_keys();

/// Returns nothing if the protocol or the listen address could not be read, which has then been
/// reported. Such a route is left out, as an unreadable backend is, so that later checks see only
/// complete addresses.
std::optional<Route> read_route(const Node& node, Problems& problems);
Node show_route(const Route& route);

}  // namespace ibrelay::config
