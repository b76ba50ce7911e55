// The faults that a seed chooses, and what an operator does meanwhile. Each lowers the
// expectations of just those conversations that it may rightly harm.

#include "simulation/simulation.hpp"

namespace ibrelay::model {

void Simulation::draw_trouble() {
  switch (dice_.index(9)) {
    case 0: return break_queue_pair();
    case 1: return cut_link();
    case 2: return flap_address();
    case 3: return remove_device();
    case 4: world_.fabric.timing().cm_loss_percent = 15; return touch_unfinished_connects();
    case 5: return operate();
    case 6: return freeze_relay();
    default: return fail_calls();
  }
}

void Simulation::at_some_time(Action action) {
  after(dice_.up_to(dice_.pick<Duration>({horizon, horizon, 4 * horizon, 2s})), std::move(action));
}

void Simulation::after(Duration delay, Action action) {
  ++pending_troubles_;
  world_.fabric.after(delay, [this, action = std::move(action)] {
    --pending_troubles_;
    action();
  });
}

void Simulation::touch(const ibv_qp* qp) {
  touched_qps_.insert(qp);
  find_touched_conversations();
}

/// Runs again after the fault, because a peer may learn only later which QP it faces.
void Simulation::find_touched_conversations() {
  const auto faces_a_fault = [&](const Peer* peer) {
    return touched_qps_.contains(peer->remote_qp());
  };
  for (const Conversation& each : world_.conversations) {
    if (faces_a_fault(each.client) || std::ranges::any_of(each.servers, faces_a_fault)) {
      expectations_[each.number].intact = false;
    }
  }
}

void Simulation::touch_all() {
  outlook_.intact = false;
  for (Expectation& expectation : expectations_) expectation.intact = false;
}

/// Connects may now be refused, but a connection that is established must still be whole.
void Simulation::touch_unfinished_connects() {
  outlook_.must_connect = false;
  for (Expectation& expectation : expectations_) expectation.must_connect = false;
}

void Simulation::fail_calls() {
  world_.host.intercept = [this, countdown = dice_.between(1, dice_.pick({40U, 300U})),
                           again = dice_.pick({0U, 0U, 10U, 100U})](std::string_view call,
                                                                    const ibv_qp* qp) mutable {
    if (countdown == 0 || --countdown > 0) return false;
    if (again > 0) countdown = dice_.between(1, again);
    if (qp != nullptr) touch(qp);
    for (const Conversation& each : world_.conversations) {
      // A receive that was refused may belong to a leg whose peer does not know it yet.
      if (call == "ibv_post_recv" && !each.was_established())
        expectations_[each.number].intact = false;
    }
    touch_unfinished_connects();
    return true;
  };
}

void Simulation::break_queue_pair() {
  at_some_time([this] {
    const std::vector<ibv_qp*> legs = world_.fabric.queue_pairs(world_.host);
    if (legs.empty()) return;
    const ibv_qp* leg = legs[dice_.index(legs.size())];
    touch(leg);
    touch_unfinished_connects();
    world_.fabric.break_queue_pair(leg);
  });
}

void Simulation::cut_link() {
  at_some_time([this] {
    Port& port = dice_.percent(50) ? world_.front : world_.back;
    const auto set_down = [this, &port, noticed = dice_.percent(50)](bool down) {
      noticed ? world_.fabric.set_active(port, !down) : world_.fabric.set_cut(port, down);
    };
    // Retries carry an established connection over a short outage.
    const Duration outage = dice_.pick<Duration>({100us, 500ms, 12s});
    outage > 1s ? touch_all() : touch_unfinished_connects();
    set_down(true);
    after(outage, [set_down] { set_down(false); });
  });
}

/// Storage hosts move on meanwhile, and their disconnects may be lost.
void Simulation::freeze_relay() {
  const auto move_on = [this] {
    touch_all();
    for (const Conversation& each : world_.conversations) {
      if (dynamic_cast<StorageClient*>(each.client) == nullptr || !each.client->is_established()) {
        continue;
      }
      each.client->leave(dice_.pick({Peer::Departure::disconnect, Peer::Departure::vanish}),
                         dice_.up_to(1ms));
    }
  };
  at_some_time([this, move_on] {
    world_.scheduler.freeze_after(dice_.index(dice_.pick({20U, 400U})), 8s, move_on);
  });
}

void Simulation::flap_address() {
  at_some_time([this] {
    const bool at_front = dice_.percent(50);
    Port& port = at_front ? world_.front : world_.back;
    const std::string_view address = at_front ? front_address : back_address;
    if (!port.index_of(parse_gid(address))) return;
    touch_all();
    if (dice_.percent(25)) return world_.fabric.fail_over(port);
    world_.fabric.remove_address(port, address);
    after(dice_.pick<Duration>({50us, 3s}),
          [this, &port, address] { world_.fabric.add_address(port, address); });
  });
}

void Simulation::remove_device() {
  const auto remove = [this] {
    Device& device = *(dice_.percent(50) ? world_.front : world_.back).device;
    // Losing its last device ends the relay, and a scenario covers that.
    if (world_.front.device == world_.back.device) return;
    if (!world_.front.device->present || !world_.back.device->present) return;
    touch_all();
    world_.fabric.remove_device(device);
    restore_when_released(device, world_.fabric.now() + 60s);
  };
  if (dice_.percent(40)) return at_some_time(remove);
  // Between two events of the connection manager, with the second already queued.
  world_.host.before_cm_event = [remove, countdown = dice_.between(1, 16)]() mutable {
    if (countdown > 0 && --countdown == 0) remove();
  };
}

/// A real removal, too, completes only when every context is closed.
void Simulation::restore_when_released(Device& device, Time deadline) {
  after(dice_.up_to(1s), [this, &device, deadline] {
    if (device.open_contexts > 0 && !world_.has_stopped()) {
      if (world_.fabric.now() < deadline) return restore_when_released(device, deadline);
      faults_ += "the relay never let go of a removed device\n";
    }
    world_.fabric.restore_device(device);
  });
}

/// A reload harms nothing, so even a calm run may have one.
void Simulation::operate() {
  const auto command = [this](std::size_t choice, control::Relay& relay) {
    if (choice == 0) {
      config::Config next = world_.config;
      next.routes.front().window = dice_.between(1, 9);
      for (config::Route& route : next.routes) route.rate_limits = draw_shares();
      if (dice_.percent(50)) next.routes.front().name = "renamed";
      if (dice_.percent(50)) next.routes.front().backends.resize(1);
      return relay.reload(next, [](const control::ReloadResult&) {});
    }
    touch_all();
    if (choice == 1) relay.stop();
    if (choice == 2) relay.close(dice_.between(1, 3));
    if (choice == 3) relay.drains().drain({}, dice_.up_to(horizon));
    if (choice == 4) relay.drains().drain({.backend = "server0"}, dice_.up_to(horizon));
  };
  at_some_time([this, command] {
    ++pending_troubles_;
    world_.relay().post([this, command] {
      command(calm_ ? 0 : dice_.index(5), world_.relay());
      after(2 * horizon, [] {});
      --pending_troubles_;
    });
  });
}

}  // namespace ibrelay::model
