#include "kinds/bridge/bridge.hpp"

#include "control/session/qp_states.hpp"
#include "kinds/bridge/settings.hpp"

namespace ibrelay::kinds::bridge {

using control::CloseReason;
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

void Bridge::begin() {
  timer_.after(settings().connect_timeout, [this] {
    abort({Reason::connect_timeout, "no answer to joining a group; check the subnet manager"});
  });
  for (const Side side : worker::both_sides) {
    services_.cm.send(cm::Join{leg_id(side), legs_[side].local, legs_[side].peer});
  }
}

void Bridge::on(const cm::Event& event) {
  if (state_ == State::over) return;
  const Side side = cm::leg_of(event) == leg_id(Side::client) ? Side::client : Side::server;
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    abort({failure_of(side), legs_[side].local.host() + ": " + failed->failure.text.str()});
  } else if (const auto* joined = std::get_if<cm::Joined>(&event)) {
    memberships_[side] = *joined;
    legs_[side].device = joined->port.device.str();
    if (!legs_[opposite(side)].device.empty()) build();
  }
}

void Bridge::build() {
  const auto out_of_resources = [this](const Error& error) {
    abort({Reason::out_of_resources, error.what()});
  };
  try {
    const auto& [near, far] = memberships_;
    const worker::PerSide<worker::End> ends =
        open_ends({near.port, far.port}, {near.init, far.init}, Spread::two_workers);
    for (const Side side : worker::both_sides) {
      own_gids_[side] = own_gid(*ends[side].device, memberships_[side].target.address);
    }
    // By address and not by QP, so that an old engine's traffic is not repeated by a new one.
    const worker::DatagramLane::Rules rules{.own_addresses = own_gids_,
                                            .capture_room = capture_room()};
    auto circuit = std::make_unique<worker::DatagramCircuit>(
        id_, ends, settings().window, worker::PerSide<worker::DatagramLane::Rules>{rules, rules});
    worker::DatagramCircuit& built = *circuit;
    circuit_.build(
        std::move(circuit), [this, &built] { open(built); }, out_of_resources);
  } catch (const Error& error) {
    out_of_resources(error);
  }
}

void Bridge::open(worker::DatagramCircuit& circuit) {
  try {
    for (const Side from : worker::both_sides) {
      if (from == Side::server && !settings_of(settings()).both_ways) continue;
      cm::DatagramTarget to = memberships_[opposite(from)].target;
      control::apply_service_class(to.address, settings());
      circuit.aim(opposite(from), to.address, to.qp_number, to.qkey);
      circuit.attach(from, memberships_[from].target.address);
    }
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  state_ = State::open;
  watch_addresses(circuit);
  control::Route& route = *ticket_.route;
  ++route.accepted;
  ++backend_->accepted;
  route.standing.is_open = true;
  if (!std::exchange(route.standing.failure, {}).empty()) {
    services_.log.info("bridging", {{"route", settings().name}});
  }
}

/// Nothing fails when an address goes, and it may return at another GID index. The bridge would
/// then stay open and carry nothing.
void Bridge::watch_addresses(const worker::Circuit& circuit) {
  timer_.after(address_check_interval, [this, &circuit] {
    for (const Side side : worker::both_sides) {
      try {
        if (own_gid(*circuit.end(side).device, memberships_[side].target.address) !=
            own_gids_[side]) {
          return abort({failure_of(side), legs_[side].local.host() + " has left its port"});
        }
      } catch (const Error& error) {
        return abort({failure_of(side), error.what()});
      }
    }
    watch_addresses(circuit);
  });
}

void Bridge::abort(CloseReason reason) {
  const State was = std::exchange(state_, State::over);
  if (was == State::over) return;
  ticket_.route->standing.is_open = false;
  if (was == State::joining && !is_orderly(reason.code)) {
    note_standing_failure(*ticket_.route, reason.detail, services_.log);
  }
  note(std::move(reason));
  finish(/*was_accepted=*/was == State::open);
  for (const Side side : worker::both_sides) services_.close_leg(leg_id(side));
}

void Bridge::on_fault(Side /*side*/, CloseReason reason) { abort(std::move(reason)); }

void Bridge::lose_device(const std::string& device) {
  if (legs_.client.device == device || legs_.server.device == device)
    abort(control::device_lost(device));
}

std::string_view Bridge::state_name() const {
  if (state_ == State::joining) return "connecting";
  return state_ == State::open ? "open" : "closing";
}

}  // namespace ibrelay::kinds::bridge
