#include "tunnel/world/program.hpp"

#include "config/addresses.hpp"

namespace ibrelay::model {
namespace {

host::Settings with_key(host::Settings settings, wire::Key key) {
  settings.key = std::move(key);
  return settings;
}

}  // namespace

TunnelWorld::TunnelWorld(std::uint64_t seed, LinkLayers layers) : World(seed, {.servers = 2}) {
  if (layers.front_is_infiniband) make_subnet(1, {&front, &clients[0].port()});
  if (layers.back_is_infiniband) make_subnet(2, {&back, &servers[0].port(), &servers[1].port()});
  route() = config::route_of("tunnel", endpoint_of(front_address, wire::default_port));
  route().name = "tunnel";
  tunnel().second_listen = endpoint_of(back_address, wire::default_port);
  route().allow = {config::parse_subnet("198.18.0.0/16"), config::parse_subnet("198.19.0.0/16")};
  route().window = 8;
  route().close_timeout = 5s;
  tunnel().keys = {{"a", key_of('a')}};
  tunnel().staging_size = 16384;
}

host::Settings TunnelWorld::settings_for(const Machine& machine) const {
  return {{address_of(&machine == &clients.front() ? front_address : back_address, dialled_port)},
          key_of('a')};
}

Program::Program(TunnelWorld& its_world, Machine& its_machine, wire::Key key)
    : world(its_world),
      machine(its_machine),
      library(with_key(world.settings_for(machine), std::move(key)),
              {world.scheduler, [this] { world.run_for(200us); },
               [this](const std::string& text) { warnings_ += text + '\n'; }}) {
  world.scheduler.add(*this, "library");
  if (library.links.await_start())
    context = library.devices.adopt(ibv_open_device(machine.port().device));
}

Program::~Program() {
  world.scheduler.remove(*this);
  if (context == nullptr) return;
  library.devices.release(context);
  ibv_close_device(context);
}

os::TimePoint Program::turn(const os::Clock& clock) {
  const OnHost on(machine.host());
  return library.turn(clock);
}

ibv_gid Program::gid(ibv_context* device, int index) {
  ibv_gid_entry entry{Verbs::gid(device, index), static_cast<std::uint32_t>(index), 1};
  return library.devices.rewrite_gid(device, entry) ? entry.gid : ibv_gid();
}

ibv_mr* Program::reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) {
  return library.devices.add(Verbs::reg_mr(pd, address, length, access),
                             {reinterpret_cast<std::uintptr_t>(address), access});
}

}  // namespace ibrelay::model
