#include "kinds/tunnel/relay/keys.hpp"

#include <fmt/format.h>

#include <climits>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "kinds/tunnel/relay/settings.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

using config::BadValue;
using config::Node;
using config::Problems;
using config::Route;

constexpr std::string_view between_form =
    "this machine's address on each fabric, such as [192.0.2.1, 198.51.100.1]";
constexpr std::size_t most_key_files = 1024;

void read_between(const Node& node, Route& route, Problems& /*problems*/) {
  std::vector<config::Endpoint> ends;
  for (const Node& item : config::items_of(node, most_key_files)) {
    config::Endpoint& end = ends.emplace_back(
        config::parse_endpoint(config::text_of(item, between_form), wire::default_port));
    end.origin = item.origin;
    if (config::is_wildcard(end) || config::is_gid(end) || config::is_multicast(end)) {
      throw BadValue(
          fmt::format("{} is not one port's IP address; give {}", end.host, between_form));
    }
  }
  if (ends.size() != 2 || config::same_host(ends.front(), ends.back())) {
    throw BadValue(fmt::format("needs two different addresses; give {}", between_form));
  }
  route.listen = ends.front();
  route.kind_settings.as<Settings>().second_listen = ends.back();
}

Node show_between(const Route& route) {
  return config::show_list(route.listen_endpoints(), [](const config::Endpoint& end) {
    return Node::scalar(end.to_string());
  });
}

void read_key_files(const Node& node, Route& route, Problems& problems) {
  const auto items = config::items_of(node, most_key_files);
  if (items.empty()) throw BadValue("is empty; name a file that ibrelay keygen has made");
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] {
      const std::string path = config::read_value(item, config::text_up_to(PATH_MAX - 1, "FILE"));
      try {
        route.kind_settings.as<Settings>().keys.push_back({path, wire::Key::read(path)});
      } catch (const std::runtime_error& error) {
        throw BadValue(error.what());
      }
    });
  }
}

Node show_key_files(const Route& route) {
  return config::show_list(settings_of(route).keys,
                           [](const KeyFile& file) { return Node::scalar(file.path); });
}

config::Keys<Route> without(std::string_view name, config::Keys<Route> keys) {
  std::erase_if(keys, [&](const config::Key<Route>& key) { return key.info.name == name; });
  return keys;
}

}  // namespace

config::Keys<Route> keys() {
  using config::kind_field;
  const config::Keys<Route> own{
      {{.name = "between",
        .help = "A tunnel's two listen addresses, one on each fabric. The port is 7470 unless "
                "another is given",
        .placeholder = "ADDRESS",
        .expected = std::string(between_form),
        .list = true,
        .default_text = "required"},
       read_between,
       show_between},
      {{.name = "key_file",
        .help = "A file with the key of one job, as `ibrelay keygen FILE` makes it. The job's "
                "hosts must prove that they have the same key. The relay's user must be able to "
                "read the file",
        .placeholder = "FILE",
        .expected = fmt::format("a list of up to {} paths", most_key_files),
        .list = true,
        .default_text = "required"},
       read_key_files,
       show_key_files},
      config::window_key(),
      kind_field("staging_size", &Settings::staging_size, config::size_between(16U << 10, 1U << 30),
                 "The memory for reads and writes that the QPs of one companion share"),
      kind_field("max_message_size", &Settings::max_message_size,
                 config::size_between(16U << 10, 1U << 30),
                 "The longest send, or write with immediate data"),
      kind_field("datagram_window", &Settings::datagram_window, config::number_between(1, 16384),
                 "How many datagrams a tunnel holds in each direction between two QPs. Any more "
                 "are dropped")};
  return config::joined({own, config::reliable_keys(), config::share_keys(),
                         without("same_backend_as", without("balance", config::client_keys()))});
}

void check_required_keys(const Node& node, const Route& /*route*/, Problems& problems) {
  const auto require = [&](const char* key, std::string_view what) {
    if (node.find(key) != nullptr) return;
    report_missing(node, {.name = key, .expected = std::string(what)}, problems);
  };
  require("between", between_form);
  require("allow", "the subnets of both fabrics, since a tunnel reads and writes their memory");
  constexpr std::string_view example = "/etc/ibrelay/tunnel.key";
  require("key_file", fmt::format("a key that the relay and its hosts prove to each other. "
                                  "Make one with ibrelay keygen {}, copy it to the hosts, and {}",
                                  example, line_to_add(node, "key_file", example)));
}

void check_fabrics(const Route& route, Problems& problems) {
  const bool resolved = route.listen.address && settings_of(route).second_listen.address;
  if (!resolved || route.allow.empty()) return;
  const config::Origin origin{route.listen.origin.file, route.listen.origin.line,
                              route.listen.origin.file.empty() ? "--allow" : "allow"};
  worker::PerSide<bool> has_hosts{};
  for (const config::Subnet& subnet : route.allow) {
    const std::optional<worker::Side> side = fabric_of(subnet, route);
    if (!side || subnet.address.family() == AF_IB) {
      return problems.add(origin, fmt::format("{} is no nearer to one address of between than to "
                                              "the other; give each fabric's IP subnets apart",
                                              config::format_subnet(subnet)));
    }
    has_hosts[*side] = true;
  }
  for (const worker::Side side : worker::both_sides) {
    if (has_hosts[side]) continue;
    problems.add(origin, fmt::format("has no subnet on the fabric of {}; add one",
                                     address_on(side, route).host()));
  }
}

}  // namespace ibrelay::kinds::tunnel
