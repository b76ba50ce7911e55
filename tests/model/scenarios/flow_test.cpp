// Traffic: back-pressure, sizes, idleness and scale.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {

TEST_CASE("a sender held up by a slow receiver never waits the default 655 ms") {
  World world(each_seed());
  world.route().window = 2;
  world.start();
  Conversation& talk = world.converse({.sends = {.count = 40}, .depth = 1},
                                      {.repost_delay = 5ms, .manners = {.receives = 1}});
  await_whole(world, talk);
  CHECK(world.status().routes[0].totals.from.client.window_full > 10);
  // Slots return a batch at a time, so the receiver alone may account for two of its delays.
  CHECK(talk.client_as<StreamPeer>().slowest_send() < 2 * 5ms + 1ms);
  CHECK(world.finish() == "");
}

TEST_CASE("a stalled receiver stops its own sender only, and then gets everything") {
  World world(each_seed());
  world.start();
  Conversation& stalled = world.converse(sending(100), stalling(20s));
  await_whole(world, world.converse(sending(100), sending(100), {.delay = 1s}));
  CHECK(stalled.client->completed() <= 1 + world.route().window);
  await_whole(world, stalled);
  CHECK(world.finish() == "");
}

TEST_CASE("heavy traffic both ways goes on while send completions lag") {
  World world(each_seed());
  world.route().window = GENERATE(1U, 100U);
  world.route().keepalive = 1ms;
  world.fabric.timing().acknowledgement = 2ms;
  world.start();
  const Script heavy{.sends = {.count = 300}, .depth = 200, .manners = {.receives = 200}};
  await_whole(world, world.converse(heavy, heavy));
  CHECK(world.finish() == "");
}

TEST_CASE("messages of no bytes and of max_message_size arrive intact") {
  World world(each_seed());
  world.start();
  const Script edges{.sends = {.count = 4, .sizes = {0, 256, 0, 256}}};
  await_whole(world, world.converse(edges, edges));
  CHECK(world.finish() == "");
}

TEST_CASE("a message that is too long closes its own connection, and the log says whose fault") {
  World world(each_seed());
  world.start();
  Conversation& bystander = world.converse(ticking(1s), ticking(1s));
  const Manners roomy{.receive_size = 1024};
  const auto close_after = [&](std::uint32_t size, const Manners& receiver) {
    Conversation& talk =
        world.converse({.sends = {.count = 3, .sizes = {10, size, 10}}}, {.manners = receiver});
    const LogLine& close = await_close(world, talk);
    CHECK(talk.server().received() == 1);
    CHECK(close.is_abnormal_close());
    return close.text;
  };
  CHECK_THAT(close_after(257, roomy),
             ContainsSubstring("client") && ContainsSubstring("max_message_size (256"));
  CHECK_THAT(close_after(200, {.receive_size = 100}), ContainsSubstring("server's receive buffer"));
  await_whole(world, bystander);
  CHECK(bystander.client->is_established());
  CHECK(world.finish() == "");
}

TEST_CASE("idle connections cost almost no turns, and the next message wakes the worker") {
  World world(each_seed());
  world.config.spin = 200us;
  world.start();
  for (int count = 0; count < 10; ++count) connected(world);
  Conversation& talk =
      await_answer(world, world.converse({.sends = {.count = 1}, .first_pause = 65s}));
  world.run_for(1s);
  const std::uint64_t turns_before = world.scheduler.turns();
  world.run_for(60s);
  // Each of six keepalive rounds is followed by one spin, of about 400 turns for each worker.
  CHECK(world.scheduler.turns() - turns_before < 10'000);
  CHECK(talk.server().received() == 0);

  REQUIRE(world.run_until([&] { return talk.client->posted() == 1; }));
  CHECK(world.run_until([&] { return talk.is_whole(); }, 5ms));
  CHECK(world.finish() == "");
}

TEST_CASE("500 clients of 5 connections reconnect at the same moment, and all get through") {
  World world(1, {.clients = 500});
  world.start();
  const auto all = [&](auto condition) {
    return std::ranges::all_of(world.conversations, condition);
  };
  const auto connect_everyone = [&] {
    for (std::size_t count = 0; count < 2500; ++count) {
      world.converse(sending(2), sending(2), {.client = count / 5});
    }
  };
  const auto is_whole = [](const Conversation& each) { return each.is_whole(); };
  connect_everyone();
  REQUIRE(world.eventually([&] { return all(is_whole); }));
  for (const Conversation& each : world.conversations) each.client->leave(Peer::Departure::exit);
  connect_everyone();
  REQUIRE(world.eventually([&] { return all(is_whole); }));
  CHECK(world.status().routes[0].accepted == 5000);
  CHECK(world.logged("connection rejected").empty());
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
