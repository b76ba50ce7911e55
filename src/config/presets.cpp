#include "config/presets.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/os/assert.hpp"
#include "config/text.hpp"

namespace ibrelay::config {
namespace {

const std::vector<Preset>& all_presets() {
  static const std::vector<Preset> presets = [] {
    std::vector<Preset> all;
    for (const RouteKind* kind : route_kinds()) {
      for (Preset& preset : kind->presets()) {
        preset.route.kind = kind;
        all.push_back(std::move(preset));
      }
    }
    return all;
  }();
  return presets;
}

const Key<Route>* key_in(const Preset& preset, std::string_view name) {
  const auto found =
      std::ranges::find(preset.keys, name, [](const Key<Route>& key) { return key.info.name; });
  return found != preset.keys.end() ? &*found : nullptr;
}

/// The key of this name in the route's preset, or null.
const Key<Route>* key_of(const Route& route, std::string_view name) {
  for (const Preset& preset : all_presets()) {
    if (preset.route.kind == route.kind && preset.route.protocol == route.protocol) {
      return key_in(preset, name);
    }
  }
  return nullptr;
}

/// The protocols that take this key, or with no `key`, all of them.
std::vector<std::string_view> protocols_with(std::string_view key = {}) {
  std::vector<std::string_view> names;
  for (const Preset& preset : all_presets()) {
    const bool takes_it = key.empty() || key_in(preset, key) != nullptr;
    if (takes_it && std::ranges::count(names, preset.route.protocol) == 0) {
      names.push_back(preset.route.protocol);
    }
  }
  return names;
}

std::string why_not_applicable(std::string_view key, const Route& route) {
  if (route.kind == nullptr || key_of(route, key) != nullptr) return {};
  const std::vector<std::string_view> users = protocols_with(key);
  if (std::ranges::count(users, route.protocol) == 0) {
    return fmt::format("means nothing for protocol {}; remove it, or use protocol {}",
                       route.protocol, one_of(users));
  }
  // The key belongs to another kind with this protocol. The listen address chooses between the two,
  // so if it could not be read, the key may be no mistake.
  return route.listen.host.empty() ? "" : std::string(route.kind->why_no_sibling_key());
}

/// The default that --help shows for a key: that of the default protocol, or else one that all
/// protocols with the key share.
Node usual_value(std::string_view name) {
  std::optional<Node> usual;
  for (const Preset& preset : all_presets()) {
    const Key<Route>* key = key_in(preset, name);
    if (key == nullptr) continue;
    Node value = key->show(preset.route);
    if (&preset == &all_presets().front()) return value;
    if (usual && usual->text != value.text) return {};
    usual = std::move(value);
  }
  return usual.value_or(Node());
}

Key<Route> key_for_all_presets(const KeyInfo& info) {
  const std::string_view name = info.name;
  return {info,
          [name](const Node& node, Route& route, Problems& problems) {
            if (const Key<Route>* key = key_of(route, name)) key->read(node, route, problems);
          },
          [name](const Route& route) {
            const Key<Route>* key = key_of(route, name);
            return key != nullptr ? key->show(route) : usual_value(name);
          },
          [name](const Route& route) { return why_not_applicable(name, route); }};
}

void apply_preset(Route& route, std::string_view protocol) {
  Route fresh = route_of(protocol, route.listen);
  fresh.name = std::move(route.name);
  route = std::move(fresh);
}

}  // namespace

Route route_of(std::string_view protocol, const Endpoint& listen) {
  const Route* chosen = nullptr;
  for (const Preset& preset : all_presets()) {
    if (preset.route.protocol != protocol) continue;
    if (chosen == nullptr || preset.route.kind->claims(listen)) chosen = &preset.route;
  }
  IBRELAY_ASSERT(chosen != nullptr);
  Route route = *chosen;
  route.listen = listen;
  return route;
}

std::vector<Endpoint> Route::listen_endpoints() const {
  const Endpoint* second = kind->second_listen(*this);
  return second != nullptr ? std::vector{listen, *second} : std::vector{listen};
}

Route default_route() { return all_presets().front().route; }

Key<Route> protocol_key() {
  const std::vector<std::string_view> names = protocols_with();
  const auto syntax = word_among(names);
  return {
      describe_key("protocol", syntax, "The protocol that the route carries"),
      [syntax, names](const Node& node, Route& route, Problems& /*problems*/) {
        route.kind = nullptr;
        apply_preset(route, names[read_value(node, syntax)]);
      },
      [names](const Route& route) {
        return Node::scalar(std::string(route.kind != nullptr ? route.protocol : names.front()));
      }};
}

void choose_kind_by_listen(Route& route) {
  if (route.kind != nullptr) apply_preset(route, route.protocol);
}

Keys<Route> preset_keys() {
  Keys<Route> keys;
  for (const Preset& preset : all_presets()) {
    for (const Key<Route>& key : preset.keys) {
      if (std::ranges::count(names_of(keys), key.info.name) == 0) {
        keys.push_back(key_for_all_presets(key.info));
      }
    }
  }
  return keys;
}

}  // namespace ibrelay::config
