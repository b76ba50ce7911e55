#include "kinds/staged/keys.hpp"

#include <algorithm>

#include "config/shared_keys.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Route;

config::Preset preset_of(const protocols::Protocol& adapter) {
  config::Keys<Route> limits;
  const auto add = [&](std::string_view name, auto member,
                       const config::Syntax<std::uint64_t>& syntax, std::string_view help) {
    if (adapter.defaults.*member == 0) return;
    const auto place = [member](auto& route) -> auto& {
      return route.kind_settings.template as<Settings>().limits.*member;
    };
    limits.push_back(config::field<Route>(name, place, syntax, help));
  };
  using Limits = protocols::Settings;
  add("staging_size", &Limits::staging_size, config::size_between(1, 1ULL << 36),
      "Memory for one connection's reads and writes");
  add("max_io_queues", &Limits::max_io_queues, config::number_between(1, UINT16_MAX),
      "I/O queues that a controller may have");
  add("max_queue_depth", &Limits::max_queue_depth, config::number_between(1, UINT16_MAX),
      "Requests that a connection may have outstanding");
  add("max_io_size", &Limits::max_io_size, config::size_between(1, 1U << 30),
      "The largest read or write");
  return {{.protocol = adapter.name,
           .kind_settings = config::KindSettings::of(Settings{&adapter, adapter.defaults})},
          config::joined({limits, config::reliable_keys(), config::client_keys()})};
}

void check_limits(const Node& node, const Route& route, config::Problems& problems) {
  const Settings& settings = settings_of(route);
  if (settings.adapter->check == nullptr) return;
  const std::string complaint = settings.adapter->check(settings.limits);
  if (complaint.empty()) return;
  const Node& culprit = *std::ranges::min_element(node.children, {}, [&](const Node& child) {
    if (child.key == "protocol") return complaint.size();
    // A short key such as "to" could match a mere word.
    return child.key.find('_') != std::string::npos ? complaint.find(child.key) : std::string::npos;
  });
  problems.add(culprit.origin, complaint);
}

}  // namespace ibrelay::kinds::staged
