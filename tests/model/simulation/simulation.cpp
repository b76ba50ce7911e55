#include "simulation/simulation.hpp"

#include <fmt/core.h>

namespace ibrelay::model {

Simulation::Simulation(std::uint64_t seed)
    : dice_(~seed), world_(seed, draw_layout(dice_)), calm_(dice_.percent(30)) {}

std::string Simulation::run(Tally& tally) {
  // Servers must answer the probes of a route that has no usable backend.
  world_.first_tag = 1;
  draw_timing();
  draw_configuration();
  world_.start();
  disable_backends();
  for (auto left = dice_.between(1, 4); left > 0; --left) draw_conversation();
  for (auto left = calm_ ? 0 : dice_.between(0, 3); left > 0; --left) draw_trouble();
  if (dice_.percent(20)) operate();

  if (world_.eventually([&] { return has_settled(); }, 30min)) {
    prove_recovery();
  } else {
    faults_ += "the connections never came to an end\n";
  }
  count(tally);
  faults_ += world_.finish();
  for (const Conversation& each : world_.conversations) judge(each, expectations_[each.number]);
  return faults_;
}

bool Simulation::has_settled() {
  find_touched_conversations();
  for (Conversation* leader : leaders_) {
    const auto [first, last] = followers_.equal_range(leader->number);
    // An outage can swallow the disconnect too. A real host's command timeout would end its wait.
    const auto is_over = [this](const auto& entry) {
      const Conversation& queue = *entry.second;
      return queue.client->has_ended() ||
             (!expectations_[queue.number].intact && world_.is_closed(queue));
    };
    if (leader->is_whole() && std::all_of(first, last, is_over)) leader->client->leave();
  }
  const auto is_connecting = [](const Conversation& each) {
    return each.client->status() == Peer::Status::connecting;
  };
  return pending_troubles_ == 0 && std::ranges::none_of(world_.conversations, is_connecting) &&
         world_.status().connections.empty();
}

/// Whatever happened, the relay has let go of it all, and serves the next client.
void Simulation::prove_recovery() {
  world_.scheduler.cancel_freeze();
  world_.host.intercept = nullptr;
  world_.host.before_cm_event = nullptr;
  world_.fabric.timing().cm_loss_percent = 0;
  if (world_.status().stopping || (calm_ && dice_.percent(70))) return;
  world_.relay().drains().resume({});
  // The relay may have yet to read the event of the last fault.
  world_.run_for(10ms);
  if (!world_.eventually([&] { return world_.is_ready(); }, 10s)) {
    faults_ += "the relay is not ready again\n";
  }
  Conversation& last = world_.converse(
      {.sends = {.count = 3, .max_size = 0}, .reason = Script::Disconnect::after_exchange},
      {.sends = {.count = 3, .max_size = 0}});
  expectations_.emplace_back();
  std::ignore = world_.run_until([&] { return last.has_ended(); });
}

void Simulation::judge(const Conversation& conversation, const Expectation& expectation) {
  const auto complain = [&](std::string_view what) {
    faults_ +=
        fmt::format("conversation {}, which no fault touched, {}\n", conversation.number, what);
  };
  for (const Peer* server : conversation.servers) {
    const auto* storage = dynamic_cast<const StorageServer*>(server);
    // No host repeats a request on another path sooner than this after its last sign of life.
    if (storage != nullptr && conversation.client->has_ended() &&
        storage->last_request_at() >= conversation.client->ended_at() + 5s) {
      faults_ += fmt::format("conversation {} had a late request\n", conversation.number);
    }
  }
  if (!expectation.intact) return;
  if (!conversation.was_established()) {
    if (expectation.must_connect) complain("did not connect");
    return;
  }
  if (expectation.client_stream &&
      conversation.server().received() != conversation.client_messages) {
    complain("lost part of the client's stream");
  }
  if (expectation.server_stream &&
      conversation.client->received() != conversation.server_messages) {
    complain("lost part of the server's stream");
  }
  if (!calm_) return;
  if (!conversation.has_ended()) complain("left a peer connected");
  if (expectation.closes_cleanly && world_.close_of(conversation).is_abnormal_close()) {
    complain("was logged as: " + world_.close_of(conversation).text);
  }
}

void Simulation::count(Tally& tally) const {
  for (const control::RouteStatus& route : world_.status().routes) {
    tally["connections: " + route.protocol] += route.accepted;
    tally["messages delivered"] +=
        route.totals.from.client.confirmed + route.totals.from.server.confirmed;
    tally["messages logged as undelivered"] += route.totals.undelivered();
    tally["loans: " + route.protocol] += route.loans;
    tally["loans that found no room: " + route.protocol] += route.shortages;
    tally["throttle waits"] += route.totals.throttle_waits;
    tally["throttle overdue"] += route.totals.throttle_overdue;
    tally["staging waits"] += route.totals.staging_waits;
    for (const auto& [reason, times] : route.closes) {
      tally[fmt::format("closed: {}", name_of(reason))] += times;
    }
    for (const auto& [reason, times] : route.rejections) {
      tally[fmt::format("rejected: {}", name_of(reason))] += times;
    }
  }
  for (const Conversation& each : world_.conversations) {
    const Expectation& expectation = expectations_[each.number];
    if (expectation.intact && each.was_established()) ++tally["connections held to be whole"];
  }
}

}  // namespace ibrelay::model
