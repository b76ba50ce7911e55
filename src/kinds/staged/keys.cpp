#include "kinds/staged/keys.hpp"

#include <algorithm>
#include <bit>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "kinds/staged/nfs3.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using config::Node;
using config::Route;

namespace {

constexpr const char* nqn_list_form = "a list of up to 4096 NQNs";

/// Reads a list that must not be empty. An NQN that is repeated is kept once.
std::vector<std::string> read_nqns(const Node& node, config::Problems& problems) {
  constexpr std::size_t max_names = 4096;
  const auto items = items_of(node, max_names);
  if (items.empty()) throw config::BadValue("is empty; list some NQNs, or remove it");
  std::vector<std::string> names;
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] {
      const std::string name = config::parse_nqn(text_of(item, config::nqn_form));
      if (std::ranges::find(names, name) == names.end()) names.push_back(name);
    });
  }
  return names;
}

Node show_nqns(const std::vector<std::string>& names) {
  return config::show_list(names, [](const std::string& name) { return Node::scalar(name); });
}

config::Key<Route> access_key(std::string_view name,
                              std::vector<std::string> protocols::Access::*member,
                              std::string_view help) {
  return {{.name = name,
           .help = help,
           .placeholder = "NQN",
           .expected = nqn_list_form,
           .list = true,
           .default_text = "all"},
          [member](const Node& node, Route& route, config::Problems& problems) {
            route.kind_settings.as<Settings>().access.*member = read_nqns(node, problems);
          },
          [member](const Route& route) { return show_nqns(settings_of(route).access.*member); }};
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

/// A number is a fixed limit. `auto` gives the adapter's default, plus spare queues while memory
/// allows.
config::Key<Route> io_queues_key(const protocols::Settings& defaults) {
  const auto syntax = config::or_word("auto", config::number_between(1, UINT16_MAX));
  return {
      config::describe_key(
          "max_io_queues", syntax,
          "The most I/O queues that a controller may have. `auto` guarantees 4, and allows as many "
          "as the target offers, up to 128, while less than half of each memory limit is in use"),
      [syntax, defaults](const Node& node, Route& route, config::Problems& /*problems*/) {
        const std::optional<std::uint64_t> count = config::read_value(node, syntax);
        protocols::Settings& limits = route.kind_settings.as<Settings>().limits;
        limits.max_io_queues = static_cast<std::uint32_t>(count.value_or(defaults.max_io_queues));
        limits.spare_io_queues = count ? 0 : defaults.spare_io_queues;
      },
      [](const Route& route) {
        const protocols::Settings& limits = settings_of(route).limits;
        return Node::scalar(limits.spare_io_queues != 0 ? "auto"
                                                        : std::to_string(limits.max_io_queues));
      }};
}

/// Returns the range that the adapter allows for one limit, such as "from 4 to 1024". Only the
/// adapter's check knows that range, and it states it when it rejects a zero.
template <typename Value>
std::string range_of(const protocols::Protocol& adapter, Value protocols::Settings::*member) {
  constexpr std::string_view start = "must be ";
  protocols::Settings limits = adapter.defaults;
  limits.*member = 0;
  const std::string error = adapter.check != nullptr ? adapter.check(limits) : "";
  const std::size_t found = error.find(start);
  if (found == std::string::npos) return {};
  const std::string range = error.substr(found + start.size());
  return range.substr(0, range.find(" for "));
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
    limits.back().info.narrower_range = range_of(adapter, member);
  };
  using Limits = protocols::Settings;
  add("staging_size", &Limits::staging_size, config::size_between(1, 1ULL << 36),
      "The most memory for one connection's reads and writes in flight. It may be up to 64GiB, and "
      "for `nvme-of` it must be at least twice `max_io_size`");
  if (adapter.defaults.max_io_size != 0) let_io_size_follow(limits.back());
  limits.push_back(config::kind_field(
      "min_staging_size", &Settings::min_staging_size, config::size_between(4096, 1ULL << 36),
      "The staging memory that a connection always has. It leases the rest only while it is busy"));
  if (adapter.defaults.max_io_queues != 0) {
    limits.push_back(io_queues_key(adapter.defaults));
    limits.back().info.narrower_range = range_of(adapter, &Limits::max_io_queues) + ", or auto";
  }
  add("max_queue_depth", &Limits::max_queue_depth, config::number_between(1, UINT16_MAX),
      "The most requests that a connection may have outstanding");
  add("max_io_size", &Limits::max_io_size, config::size_between(1, 1U << 30),
      "The largest read or write. A small `staging_size` lowers the default");
  config::Keys<Route> access;
  if (adapter.identifies_clients) {
    access = {access_key("allow_hosts", &protocols::Access::hosts,
                         "The only hosts that may connect or use discovery"),
              access_key("allow_subsystems", &protocols::Access::subsystems,
                         "The only subsystems that hosts may discover and connect to")};
  }
  if (adapter.affinity == protocols::Affinity::strict) {
    access.push_back(config::field<Route>("clustered", &Route::clustered, config::true_or_false(),
                                          "Whether the backends are nodes of one clustered server, "
                                          "so that a client may fail over between them"));
  }
  if (adapter.name == "nfs") access = config::joined({access, nfs3_keys()});
  return {{.protocol = adapter.name,
           .kind_settings = config::KindSettings::of(Settings{&adapter, adapter.defaults})},
          config::joined({limits, config::reliable_keys(), config::client_keys(),
                          config::share_keys(), access})};
}

config::Key<config::Backend> subsystems_key() {
  return {{.name = "subsystems",
           .help = "The subsystems that the backend serves, on an `nvme-of` route. Either every "
                   "backend of a route lists them, or none does",
           .expected = nqn_list_form,
           .list = true},
          [](const Node& node, config::Backend& backend, config::Problems& problems) {
            backend.subsystems = read_nqns(node, problems);
          },
          [](const config::Backend& backend) { return show_nqns(backend.subsystems); }};
}

void check_limits(const Node& node, const Route& route, config::Problems& problems) {
  const Settings& settings = settings_of(route);
  if (settings.adapter->check == nullptr) return;
  const std::string error = settings.adapter->check(settings.limits);
  if (error.empty()) return;
  const Node& named_key = *std::ranges::min_element(node.children, {}, [&](const Node& child) {
    if (child.key == "protocol") return error.size();
    // Only keys with an underscore are matched, since one such as "to" could be a plain word of the
    // error.
    return child.key.find('_') != std::string::npos ? error.find(child.key) : std::string::npos;
  });
  problems.add(named_key.origin, error);
}

}  // namespace ibrelay::kinds::staged
