#include "kinds/bridge/bridge.hpp"

#include "control/session/qp_states.hpp"
#include "kinds/bridge/settings.hpp"

namespace ibrelay::kinds::bridge {

using control::failure_of;
using control::Reason;
using worker::Side;

namespace {

constexpr auto address_check_interval = std::chrono::seconds(2);

ibrelay::Gid own_gid(const worker::Device& device, const ibv_ah_attr& group) {
  ibv_gid gid{};
  if (ibv_query_gid(device.context.get(), group.port_num, group.grh.sgid_index, &gid) != 0) {
    throw Error("ibv_query_gid", errno);
  }
  return std::to_array(gid.raw);
}

}  // namespace

Bridge::Bridge(Origin origin, control::Ticket ticket) : Session(origin, std::move(ticket)) {
  use_backend(ticket_.route->backends.front());
  const config::Endpoint own = settings_of(settings()).listen_source.value_or(config::Endpoint());
  legs_.client = {control::listen_point(settings()).address, own.address.value_or(Address())};
  legs_.server = {backend_->addresses.front(), backend_->source()};
}

void Bridge::start() {
  timer_.after(settings().connect_timeout, [this] {
    abort({Reason::connect_timeout, "no answer to joining a group; check the subnet manager"});
  });
  for (const Side side : worker::both_sides) {
    services_.cm.send(cm::Join{leg_id(side), legs_[side].local, legs_[side].peer});
  }
}

void Bridge::on(const cm::Event& event) {
  if (state() == State::closed) return;
  const Side side = cm::leg_of(event) == leg_id(Side::client) ? Side::client : Side::server;
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    abort({failure_of(side), legs_[side].local.host() + ": " + failed->failure.text.str()});
  } else if (const auto* joined = std::get_if<cm::Joined>(&event)) {
    memberships_[side] = *joined;
    legs_[side].device = joined->port.device.str();
    if (!legs_[opposite(side)].device.empty()) {
      build_circuit([this] { return make_circuit(); }, [this] { open(); });
    }
  }
}

std::unique_ptr<worker::Circuit> Bridge::make_circuit() {
  const auto& [near, far] = memberships_;
  const worker::PerSide<worker::End> ends =
      open_ends({near.port, far.port}, {near.init, far.init}, Spread::two_workers);
  for (const Side side : worker::both_sides) {
    own_gids_[side] = own_gid(*ends[side].device, memberships_[side].target.address);
  }
  // The relay's own datagrams are known by address and not by QP, so that a new engine does not
  // repeat those of an old one.
  const worker::DatagramLane::Rules rules{.own_addresses = own_gids_, .capture = capture_sink()};
  auto circuit = std::make_unique<worker::DatagramCircuit>(
      id_, ends, settings().window, worker::PerSide<worker::DatagramLane::Rules>{rules, rules});
  lanes_ = circuit.get();
  return circuit;
}

void Bridge::open() {
  try {
    for (const Side from : worker::both_sides) {
      if (from == Side::server && !settings_of(settings()).both_ways) continue;
      cm::DatagramTarget to = memberships_[opposite(from)].target;
      control::apply_service_class(to.address, settings());
      lanes_->set_destination(opposite(from), to.address, to.qp_number, to.qkey);
      lanes_->attach(from, memberships_[from].target.address);
    }
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  enter(State::open);
  watch_addresses();
  control::Route& route = *ticket_.route;
  route.standing.is_open = true;
  if (!std::exchange(route.standing.failure, {}).empty()) {
    services_.runtime.log.info("bridging", {{"route", settings().name}});
  }
}

/// Ends the bridge if one of its addresses leaves its GID index. No QP fails when that happens, so
/// the bridge would otherwise stay open and carry nothing.
void Bridge::watch_addresses() {
  timer_.after(address_check_interval, [this] {
    for (const Side side : worker::both_sides) {
      try {
        if (own_gid(*lanes_->end(side).device, memberships_[side].target.address) !=
            own_gids_[side]) {
          return abort({failure_of(side), legs_[side].local.host() + " has left its port"});
        }
      } catch (const Error& error) {
        return abort({failure_of(side), error.what()});
      }
    }
    watch_addresses();
  });
}

void Bridge::tear_down() {
  ticket_.route->standing.is_open = false;
  if (!was_accepted() && !is_orderly(close_reason().code)) {
    note_standing_failure(*ticket_.route, close_reason().detail, services_.runtime.log);
  }
  finish();
  for (const Side side : worker::both_sides) services_.cm.close_leg(leg_id(side));
}

}  // namespace ibrelay::kinds::bridge
