#include "kinds/staged/keys.hpp"

#include <algorithm>
#include <bit>

#include "config/name_lists.hpp"
#include "config/nfs3.hpp"
#include "config/shared_keys.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Route;

namespace {

config::Key<Route> names_key(std::string_view name,
                             std::vector<std::string> protocols::Access::*member,
                             std::string_view help) {
  return {{.name = name, .help = help, .placeholder = "NQN", .list = true},
          [member](const Node& node, Route& route, config::Problems& problems) {
            route.kind_settings.as<Settings>().access.*member = config::read_names(node, problems);
          },
          [member](const Route& route) {
            return config::show_names(settings_of(route).access.*member);
          }};
}

/// Makes a small `staging_size` lower the default of `max_io_size`, which is read after it.
void let_io_size_follow(config::Key<Route>& staging_size) {
  staging_size.read = [read = staging_size.read](const Node& node, Route& route,
                                                 config::Problems& problems) {
    read(node, route, problems);
    constexpr std::uint64_t least_default = std::uint64_t{128} * 1024;
    protocols::Settings& limits = route.kind_settings.as<Settings>().limits;
    const std::uint64_t fits = std::max(std::bit_floor(limits.staging_size / 2), least_default);
    if (fits < limits.max_io_size) limits.max_io_size = static_cast<std::uint32_t>(fits);
  };
}

/// A number is all that a controller gets. With `auto`, the adapter's default has spare queues.
config::Key<Route> io_queues_key(const protocols::Settings& defaults) {
  const auto syntax = config::or_word("auto", config::number_between(1, UINT16_MAX));
  return {config::describe_key("max_io_queues", syntax,
                               "I/O queues that a controller may have; auto is the target's"),
          [syntax, defaults](const Node& node, Route& route, config::Problems& /*problems*/) {
            const std::optional<std::uint64_t> count = config::read_value(node, syntax);
            protocols::Settings& limits = route.kind_settings.as<Settings>().limits;
            limits.max_io_queues =
                static_cast<std::uint32_t>(count.value_or(defaults.max_io_queues));
            limits.spare_io_queues = count ? 0 : defaults.spare_io_queues;
          },
          [](const Route& route) {
            const protocols::Settings& limits = settings_of(route).limits;
            return Node::scalar(limits.spare_io_queues != 0 ? "auto"
                                                            : std::to_string(limits.max_io_queues));
          }};
}

}  // namespace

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
      "The most memory for one connection's reads and writes");
  if (adapter.defaults.max_io_size != 0) let_io_size_follow(limits.back());
  limits.push_back(config::kind_field("min_staging_size", &Settings::min_staging_size,
                                      config::size_between(4096, 1ULL << 36),
                                      "The staging that a connection has without borrowing"));
  if (adapter.defaults.max_io_queues != 0) limits.push_back(io_queues_key(adapter.defaults));
  add("max_queue_depth", &Limits::max_queue_depth, config::number_between(1, UINT16_MAX),
      "Requests that a connection may have outstanding");
  add("max_io_size", &Limits::max_io_size, config::size_between(1, 1U << 30),
      "The largest read or write");
  config::Keys<Route> access;
  if (adapter.identifies_clients) {
    access = {names_key("allow_hosts", &protocols::Access::hosts, "Admit only these hosts"),
              names_key("allow_subsystems", &protocols::Access::subsystems,
                        "Offer only these subsystems")};
  }
  if (adapter.affinity == protocols::Affinity::strict) {
    access.push_back(config::field<Route>("clustered", &Route::clustered, config::true_or_false(),
                                          "The backends are one server, so clients may fail over"));
  }
  if (adapter.name == "nfs") access = config::joined({access, config::nfs3_keys()});
  return {{.protocol = adapter.name,
           .kind_settings = config::KindSettings::of(Settings{&adapter, adapter.defaults})},
          config::joined({limits, config::reliable_keys(), config::client_keys(),
                          config::share_keys(), access})};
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
