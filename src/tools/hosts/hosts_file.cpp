#include "tools/hosts/hosts_file.hpp"

#include <fmt/core.h>

#include <climits>
#include <filesystem>

#include "config/addresses.hpp"
#include "config/load.hpp"
#include "config/subnets.hpp"
#include "ibrelay/cm.hpp"
#include "kinds/tunnel/relay/settings.hpp"

namespace ibrelay::hosts {
namespace {

using config::BadValue;
using config::Keys;
using config::Node;
using config::Problems;
using Fabric = host::Tunnel::Fabric;

constexpr std::string_view format_version = "1";
constexpr std::size_t most_subnets = 256;

void read_address(const Node& node, Fabric& fabric, Problems& /*problems*/) {
  const config::Endpoint end =
      config::parse_endpoint(config::text_of(node, "the relay's IP address"), wire::default_port);
  if (!end.address || config::is_wildcard(end) || config::is_gid(end) ||
      config::is_multicast(end)) {
    throw BadValue(fmt::format("{} is not one port's IP address; give the relay's", end.host));
  }
  fabric.relay = *end.address;
}

void read_fabric_subnets(const Node& node, Fabric& fabric, Problems& problems) {
  if (config::items_of(node, most_subnets).empty())
    throw BadValue("is empty; list the hosts' subnets");
  for (const config::Subnet& subnet : config::read_subnets(node, most_subnets, problems)) {
    if (subnet.address.family() == AF_IB) throw BadValue("has a GID; list IP subnets");
    fabric.subnets.push_back(wire::Subnet::of(subnet.address, subnet.prefix_length));
  }
}

config::Syntax<ibv_mtu> mtu_in_bytes() {
  const auto words = config::word_among({"256", "512", "1024", "2048", "4096"});
  return {words.placeholder, words.expected,
          [words](std::string_view text) -> std::optional<ibv_mtu> {
            const std::optional<std::size_t> index = words.parse(text);
            return index ? std::optional(static_cast<ibv_mtu>(IBV_MTU_256 + *index)) : std::nullopt;
          },
          [words](ibv_mtu mtu) { return words.format(std::size_t{mtu} - IBV_MTU_256); }};
}

config::Key<Fabric> required(config::Key<Fabric> key) {
  key.info.required = true;
  return key;
}

const Keys<Fabric>& fabric_keys() {
  static const Keys<Fabric> keys{
      required({{.name = "address", .expected = "the relay's IP address on this fabric"},
                read_address,
                [](const Fabric& fabric) { return Node::scalar(fabric.relay.to_string()); }}),
      required(config::field<Fabric>("link_layer", &Fabric::is_infiniband,
                                     config::word_among({"ethernet", "infiniband"}), "")),
      required(config::field<Fabric>("mtu", &Fabric::mtu, mtu_in_bytes(), "")),
      required({{.name = "subnets", .expected = "the subnets of this fabric's hosts"},
                read_fabric_subnets,
                [](const Fabric& fabric) {
                  return config::show_list(fabric.subnets, [](const wire::Subnet& subnet) {
                    return Node::scalar(subnet.to_string());
                  });
                }})};
  return keys;
}

void read_fabrics(const Node& node, host::Tunnel& tunnel, Problems& problems) {
  if (node.kind != Node::Kind::list || node.children.size() != tunnel.fabrics.size()) {
    throw BadValue("needs two entries, one for each of the relay's fabrics");
  }
  for (std::size_t index = 0; Fabric & fabric : tunnel.fabrics) {
    config::read_map(node.children[index++], fabric_keys(), fabric, problems);
  }
}

const Keys<host::Tunnel>& tunnel_keys() {
  static const Keys<host::Tunnel> keys{
      {{.name = "fabrics", .expected = "the relay's two fabrics", .required = true},
       read_fabrics,
       [](const host::Tunnel& tunnel) {
         return config::show_list(std::vector(tunnel.fabrics.begin(), tunnel.fabrics.end()),
                                  [](const Fabric& each) { return show_map(fabric_keys(), each); });
       }}};
  return keys;
}

void read_relays(const Node& node, File& file, Problems& problems) {
  const auto items = config::items_of(node, host::Settings::max_tunnels);
  if (items.empty()) throw BadValue("is empty; run ibrelay hosts on a relay");
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] {
      config::read_map(item, tunnel_keys(), file.tunnels.emplace_back(), problems);
    });
  }
}

void read_version(const Node& node, File& /*file*/, Problems& /*problems*/) {
  if (config::text_of(node, format_version) != format_version) {
    throw BadValue(fmt::format("this ibrelay reads only version {}; upgrade it", format_version));
  }
}

const Keys<File>& file_keys() {
  static const Keys<File> keys{
      {{.name = "version"},
       read_version,
       [](const File& /*file*/) { return Node::scalar(std::string(format_version)); }},
      config::field<File>("key_file", &File::key_file, config::text_up_to(PATH_MAX - 1, "FILE"),
                          ""),
      {{.name = "relays", .expected = "what ibrelay hosts prints on a relay", .required = true},
       read_relays,
       [](const File& file) {
         return config::show_list(
             file.tunnels, [](const host::Tunnel& each) { return show_map(tunnel_keys(), each); });
       }}};
  return keys;
}

Fabric describe(worker::Side side, const config::Route& route) {
  const Address relay = kinds::tunnel::address_on(side, route);
  try {
    const EventChannel channel;
    const CmId id(channel, RDMA_PS_TCP);
    id.bind(relay.with_port(0));
    ibv_port_attr port{};
    const int code = id->verbs != nullptr ? ibv_query_port(id->verbs, id->port_num, &port) : ENODEV;
    if (code != 0) throw Error("ibv_query_port", code);
    if (port.state != IBV_PORT_ACTIVE) throw Error("ibv_query_port", ENETDOWN);
    return {relay, port.link_layer == IBV_LINK_LAYER_INFINIBAND, port.active_mtu,
            kinds::tunnel::subnets_on(side, route)};
  } catch (const Error& error) {
    throw std::runtime_error(
        fmt::format("{} is not the address of an active RDMA port here ({}); run this on the relay",
                    relay.host(), error.what()));
  }
}

}  // namespace

File File::read(const std::string& path) {
  const config::Source source = config::read_source(path);
  if (!source.files.empty()) config::refuse({.file = path}, "is a folder; give one file");
  return parse(source.text, path);
}

File File::parse(std::string_view yaml, const std::string& path) {
  Problems problems;
  Node root = config::parse_yaml(yaml, {.file = path}, problems);
  root.origin.file = path;
  File file;
  problems.attempt(root.origin, [&] { config::read_map(root, file_keys(), file, problems); });
  problems.throw_if_any();
  if (!file.key_file.empty()) {
    file.key_file = std::filesystem::absolute(path).parent_path() / file.key_file;
  }
  return file;
}

void File::add(const config::Config& relay) {
  bool has_tunnel = false;
  for (const config::Route& route : relay.routes) {
    if (route.protocol_name() != "tunnel") continue;
    has_tunnel = true;
    const host::Tunnel added{
        {describe(worker::Side::client, route), describe(worker::Side::server, route)}};
    const auto same = std::ranges::find_if(tunnels, [&](const host::Tunnel& each) {
      return std::ranges::is_permutation(each.fabrics, added.fabrics, {}, &Fabric::relay,
                                         &Fabric::relay);
    });
    (same != tunnels.end() ? *same : tunnels.emplace_back()) = added;
    if (key_file.empty()) {
      key_file = std::filesystem::absolute(kinds::tunnel::settings_of(route).keys.front().path);
    }
  }
  if (!has_tunnel) throw std::runtime_error("no route has protocol: tunnel; add one");
  if (tunnels.size() > host::Settings::max_tunnels) {
    throw std::runtime_error(
        fmt::format("hosts.yaml may list at most {} tunnels; split the hosts "
                    "among several files",
                    host::Settings::max_tunnels));
  }
}

std::string File::to_yaml() const { return config::emit_yaml(show_map(file_keys(), *this)); }

}  // namespace ibrelay::hosts
