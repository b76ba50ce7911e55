#include "config/changes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include <map>
#include "config/key.hpp"

namespace ibrelay::config {
namespace {

struct FixedSetting {
  std::string_view key;
  /// Copies the current value into `next`, and returns whether the two differed.
  bool (*keep)(Config& next, const Config& current);
};

template <auto Member>
bool keep(Config& next, const Config& current) {
  return std::exchange(next.*Member, current.*Member) != current.*Member;
}

constexpr std::array<FixedSetting, 6> fixed_settings{{{"spin", keep<&Config::spin>},
                                                      {"data_path", keep<&Config::data_path>},
                                                      {"workers", keep<&Config::workers>},
                                                      {"admin_socket", keep<&Config::admin_socket>},
                                                      {"http", keep<&Config::http>},
                                                      {"http_names", keep<&Config::http_names>}}};

std::string on_one_line(const Node* node) {
  if (node == nullptr) return "none";
  if (node->children.empty()) return node->text;
  std::vector<std::string> parts;
  for (const Node& child : node->children) {
    parts.push_back((node->kind == Node::Kind::map ? child.key + ": " : "") + on_one_line(&child));
  }
  const std::string inner = fmt::format("{}", fmt::join(parts, ", "));
  return node->kind == Node::Kind::map ? '{' + inner + '}' : '[' + inner + ']';
}

std::string value_of(const Node& entry, std::string_view key) {
  return on_one_line(entry.find(key));
}

/// Finds the entry of `list` that a reload would treat as the same as one of `other_list`. That is
/// the one with the same name, or for a renamed route, the one with the same listener.
class Counterparts {
 public:
  Counterparts(const Node& list, const Node& other_list) {
    std::set<std::string> other_names;
    for (const Node& other : other_list.children) other_names.insert(value_of(other, "name"));
    for (const Node& entry : list.children) {
      const std::string name = value_of(entry, "name");
      if (other_names.contains(name)) {
        by_name_.emplace(name, &entry);
      } else if (entry.find("listen") != nullptr) {
        by_listener_.emplace(listener_of(entry), &entry);
      }
    }
  }

  [[nodiscard]] const Node* of(const Node& other) const {
    const auto same = by_name_.find(value_of(other, "name"));
    if (same != by_name_.end()) return same->second;
    const auto renamed = by_listener_.find(listener_of(other));
    return renamed != by_listener_.end() ? renamed->second : nullptr;
  }

 private:
  static std::string listener_of(const Node& entry) {
    return value_of(entry, "protocol") + ' ' + value_of(entry, "listen");
  }

  std::map<std::string, const Node*> by_name_;
  std::map<std::string, const Node*> by_listener_;
};

class Comparison {
 public:
  /// `place` is put before each key in the output, to name the route or backend that has it.
  void compare_maps(const Node& old, const Node& next, const std::string& place) {
    std::set<std::string_view> seen;
    for (const Node* map : {&next, &old}) {
      for (const Node& child : map->children) {
        if (seen.insert(child.key).second) {
          compare(child.key, old.find(child.key), next.find(child.key), place);
        }
      }
    }
  }

  std::vector<std::string> lines;

 private:
  void compare(const std::string& key, const Node* old, const Node* next,
               const std::string& place) {
    if (on_one_line(old) == on_one_line(next)) return;
    if (old != nullptr && next != nullptr) {
      if (key == "routes") return compare_named("route", *old, *next, place);
      if (key == "to") return compare_named("backend", *old, *next, place);
      if (old->kind == Node::Kind::map && next->kind == Node::Kind::map) {
        return compare_maps(*old, *next, place + key + '.');
      }
    }
    const bool is_fixed =
        place.empty() && std::ranges::count(fixed_settings, key, &FixedSetting::key) != 0;
    lines.push_back(fmt::format("~ {}{}: {} -> {}{}", place, key, on_one_line(old),
                                on_one_line(next), is_fixed ? " (needs a restart)" : ""));
  }

  void compare_named(std::string_view what, const Node& old, const Node& next,
                     const std::string& place) {
    const auto title = [&](const Node& entry) {
      return fmt::format("{}{} {}", place, what, value_of(entry, "name"));
    };
    const Counterparts in_old(old, next);
    const Counterparts in_next(next, old);
    for (const Node& entry : old.children) {
      if (in_next.of(entry) == nullptr) lines.push_back("- " + title(entry));
    }
    for (const Node& entry : next.children) {
      if (const Node* before = in_old.of(entry)) {
        compare_maps(*before, entry, title(entry) + ": ");
      } else {
        lines.push_back("+ " + title(entry));
      }
    }
  }
};

}  // namespace

std::vector<std::string> keep_fixed_settings(Config& next, const Config& current) {
  std::vector<std::string> changed;
  for (const FixedSetting& setting : fixed_settings) {
    if (setting.keep(next, current)) changed.emplace_back(setting.key);
  }
  return changed;
}

std::vector<std::string> describe_changes(std::string_view running_yaml, const Config& next) {
  Problems problems;
  const Node running = parse_yaml(running_yaml, {.file = "the running relay's settings"}, problems);
  problems.throw_if_any();
  Comparison comparison;
  comparison.compare_maps(running, show_map(top_level_keys(), next), "");
  return comparison.lines;
}

}  // namespace ibrelay::config
