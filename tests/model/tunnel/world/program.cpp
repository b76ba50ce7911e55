#include "tunnel/world/program.hpp"

#include "config/addresses.hpp"

namespace ibrelay::model {
namespace {

host::Settings with_key(host::Settings settings, wire::Key key) {
  settings.key = std::move(key);
  return settings;
}

std::vector<os::InterfaceAddress> interface_addresses_of(const Host& host) {
  std::vector<os::InterfaceAddress> addresses;
  for (const Device* device : host.devices) {
    for (const Port& port : device->ports) {
      for (const std::optional<Gid>& gid : std::vector(port.gids.begin() + 1, port.gids.end())) {
        if (gid) addresses.push_back({wire::address_of(*gid, 0), is_ipv4(*gid) ? 16U : 64U});
      }
    }
  }
  return addresses;
}

}  // namespace

config::Route tunnel_route() {
  config::Route route = config::route_of("tunnel", endpoint_of(front_address, wire::default_port));
  route.name = "tunnel";
  route.allow = {config::parse_subnet("198.18.0.0/16"), config::parse_subnet("198.19.0.0/16")};
  auto& tunnel = route.kind_settings.as<kinds::tunnel::Settings>();
  tunnel.second_listen = endpoint_of(back_address, wire::default_port);
  tunnel.keys = {{"a", key_of('a')}};
  return route;
}

TunnelWorld::TunnelWorld(std::uint64_t seed, LinkLayers layers) : World(seed, {.servers = 2}) {
  fabric.allow_early_reuse(host::internal_qp_context());
  if (layers.front_is_infiniband) make_subnet(1, {&front, &clients[0].port()});
  if (layers.back_is_infiniband) make_subnet(2, {&back, &servers[0].port(), &servers[1].port()});
  route() = tunnel_route();
  route().window = 8;
  route().close_timeout = 5s;
  tunnel().staging_size = 16384;
}

host::Settings TunnelWorld::settings_for(const Machine& machine) const {
  return {{address_of(&machine == &clients.front() ? front_address : back_address, dialled_port)},
          key_of('a')};
}

host::Settings TunnelWorld::described_settings() const {
  host::Settings settings{.key = key_of('a')};
  for (const config::Route& each : config.routes) {
    const auto fabric_of = [&](worker::Side side, const Port& port) {
      return host::Tunnel::Fabric{kinds::tunnel::address_on(side, each), port.is_infiniband(),
                                  port.device->spec.mtu, kinds::tunnel::subnets_on(side, each)};
    };
    settings.tunnels.push_back(
        {{fabric_of(worker::Side::client, front), fabric_of(worker::Side::server, back)}});
  }
  return settings;
}

config::Route& TunnelWorld::add_second_relay() {
  constexpr std::uint16_t port = 7480;
  config::Route& added = config.routes.emplace_back(config::Route(route()));
  added.name = "second";
  added.listen = endpoint_of(front_address, port);
  added.kind_settings.as<kinds::tunnel::Settings>().second_listen = endpoint_of(back_address, port);
  return added;
}

Program::Program(TunnelWorld& its_world, Machine& its_machine, wire::Key key)
    : Program(its_world, its_machine,
              with_key(its_world.settings_for(its_machine), std::move(key))) {}

TunnelledProcess::TunnelledProcess(Scheduler& scheduler, Machine& its_machine,
                                   host::Settings settings)
    : machine(its_machine),
      library(std::move(settings),
              {scheduler, [&scheduler] { scheduler.run_for(200us); },
               [this](const std::string& text) { warnings_ += text + '\n'; },
               [this] { return interface_addresses_of(machine.host()); }},
              os::AddressWatch(std::move(netlink.second))),
      scheduler_(scheduler) {
  scheduler.add(*this, "library");
  if (library.links.await_start())
    context = library.devices.adopt(ibv_open_device(machine.port().device));
}

TunnelledProcess::~TunnelledProcess() {
  scheduler_.remove(*this);
  if (context == nullptr) return;
  library.devices.release(context);
  ibv_close_device(context);
}

void TunnelledProcess::announce_address_change() const {
  const char any_message = 0;
  send(netlink.first.get(), &any_message, 1, MSG_DONTWAIT);
  scheduler_.run_for(1s);
}

os::TimePoint TunnelledProcess::turn(const os::Clock& clock) {
  const OnHost on(machine.host());
  return library.turn(clock);
}

ibv_gid TunnelledProcess::gid(ibv_context* device, int index) {
  ibv_gid_entry entry{Verbs::gid(device, index), static_cast<std::uint32_t>(index), 1};
  return library.devices.rewrite_gid(device, entry) ? entry.gid : ibv_gid();
}

ibv_mr* TunnelledProcess::reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) {
  return library.devices.add(Verbs::reg_mr(pd, address, length, access),
                             {reinterpret_cast<std::uintptr_t>(address), access});
}

}  // namespace ibrelay::model
