// The clients and servers that a seed chooses.

#include "simulation/simulation.hpp"

namespace ibrelay::model {

void Simulation::draw_conversation() {
  const config::Route& route = world_.config.routes[dice_.index(world_.config.routes.size())];
  const Dialling dialling{
      .port = route.listen.port,
      .host = dice_.percent(50) && route.listen.host == "::" ? front_address_ipv6 : front_address,
      .client = dice_.index(2),
      .delay = dice_.up_to(horizon / 2)};
  const std::string_view protocol = route.protocol_name();
  if (protocol == "messages") {
    draw_streams(dialling);
  } else if (protocol == "nvme-of") {
    draw_controller(dialling);
  } else {
    const bool rping = protocol == "rping";
    draw_workload({.dialect = rping ? &rping_dialect : &nfs_dialect,
                   .depth = rping ? 1 : dice_.between(1, 8),
                   .leaves = true},
                  {}, dialling);
  }
}

Manners Simulation::draw_manners() {
  return {.answer_delay = dice_.up_to(20us),
          .receives = dice_.pick({1U, 2U, 16U}),
          .reaction = dice_.pick<Duration>({0us, 2us, 30us}),
          .rnr_timer = dice_.pick<std::uint8_t>({1, 1, 1, 5, 12})};
}

Script Simulation::draw_script() {
  const config::Route& route = world_.route();
  const std::uint32_t most = dice_.percent(25) ? 2 * route.window + 10 : 12;
  Script script{.sends = {.count = dice_.between(0, most), .max_size = message_size_of(route)},
                .depth = dice_.pick({1U, 4U, 100U}),
                .manners = draw_manners()};
  if (dice_.percent(15)) script.pause = dice_.up_to(30us);
  if (dice_.percent(5)) script.first_pause = dice_.up_to(3s);
  if (dice_.percent(15)) script.repost_delay = dice_.up_to(50us);
  if (dice_.percent(15)) {
    script.stall = dice_.up_to(dice_.pick<Duration>({500us, 3s}));
    script.stall_after = dice_.between(0, 8);
  }
  return script;
}

void Simulation::draw_streams(const Dialling& dialling) {
  using enum Script::Disconnect;
  Script client = draw_script();
  Script server = draw_script();
  server.manners.eager = dice_.percent(20);
  client.reason = dice_.pick({stay, after_sending, after_exchange, after_exchange});
  server.reason = dice_.pick({stay, stay, after_sending, after_exchange});
  if (client.reason == stay && server.reason == stay) client.reason = after_exchange;

  Expectation expectation = outlook_;
  // A receiver that leaves early forfeits the rest, and cuts short a sender that is not done.
  expectation.client_stream = server.reason != after_sending;
  expectation.server_stream = client.reason != after_sending;
  if (expectation.client_stream && expectation.server_stream && dice_.percent(50)) {
    client.linger = server.linger = 100ms;
    expectation.closes_cleanly = true;
  }
  if (!calm_) draw_misbehaviour(client, server, expectation);
  enlist(world_.converse(client, server, dialling), expectation);
}

void Simulation::draw_misbehaviour(Script& client, Script& server, Expectation& expectation) {
  Script& culprit = dice_.percent(50) ? client : server;
  culprit.manners.answers_disconnect = dice_.percent(80);
  if (dice_.percent(75)) return;
  expectation.intact = false;
  switch (dice_.index(7)) {
    case 0: server.manners.answer = Manners::Answer::reject; break;
    case 1: server.manners.answer = Manners::Answer::ignore; break;
    case 2: server.manners.answer_delay = dice_.up_to(20s); break;
    case 3: culprit.sends.max_size = message_size_of(world_.route()) + 1; break;
    case 4: culprit.manners.receive_size = message_size_of(world_.route()) - 1; break;
    case 5: culprit.stall = 40s; break;
    default: culprit.manners.allows_writes = false; culprit.first_pause = 11s;
  }
}

void Simulation::draw_controller(const Dialling& dialling) {
  const auto controller = static_cast<std::uint16_t>(world_.conversations.size() + 1);
  // The deepest admin queue takes all that was planned for it, and leaves the pool nothing extra.
  const std::uint32_t admin_depth = world_.config.routes.back().memory_limit ? 32 : 2;
  Conversation& admin = draw_workload({.depth = 2, .controller = controller},
                                      nvme_greeting(0, admin_depth, 0), dialling);
  leaders_.push_back(&admin);
  admin.client_as<StorageClient>().when_open([this, &admin, controller, dialling] {
    const std::uint32_t depth = limits_of(world_.config.routes.back()).max_queue_depth;
    for (auto queue = dice_.between(1, 2); queue > 0; --queue) {
      Conversation& follower =
          draw_workload({.depth = depth, .leaves = true}, nvme_greeting(queue, depth, controller),
                        {dialling.port, dialling.host, dialling.client});
      if (!expectations_[admin.number].intact) expectations_.back().must_connect = false;
      followers_.emplace(admin.number, &follower);
    }
  });
}

Conversation& Simulation::draw_workload(Workload workload, Bytes greeting,
                                        const Dialling& dialling) {
  workload.commands = dice_.between(1, 14);
  workload.max_length = dice_.pick({1U, 300U, 8192U});
  if (world_.config.routes.back().memory_limit) workload.max_length = 8192;
  workload.thought = dice_.pick<Duration>({0us, 10us, 100us});
  Manners client = draw_manners();
  Manners server = draw_manners();
  if (!greeting.empty()) server.greeting = nvme_welcome();
  client.greeting = std::move(greeting);
  Conversation& conversation = world_.store(workload, client, server, dialling);
  enlist(conversation, outlook_);
  return conversation;
}

/// Notes what is expected of it, and perhaps has one of its peers leave in the middle.
void Simulation::enlist(Conversation& conversation, Expectation expectation) {
  expectations_.push_back(expectation);
  if (calm_ || dice_.percent(75)) return;
  at_some_time([this, &conversation] {
    using enum Peer::Departure;
    const bool server = !conversation.servers.empty() && dice_.percent(50);
    (server ? conversation.server() : *conversation.client)
        .leave(dice_.pick({disconnect, exit, vanish}));
    expectations_[conversation.number].intact = false;
    const auto [first, last] = followers_.equal_range(conversation.number);
    for (auto each = first; each != last; ++each) {
      expectations_[each->second->number].must_connect = false;
    }
  });
}

}  // namespace ibrelay::model
