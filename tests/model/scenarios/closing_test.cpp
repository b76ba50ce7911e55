// The ways in which a connection ends.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {

TEST_CASE("a disconnect that overtakes the last completions loses nothing") {
  World world(each_seed());
  world.start();
  Script sender = sending(8, Disconnect::after_sending);
  sender.first_pause = 10ms;
  const Script slow{.repost_delay = 50ms, .manners = {.receives = 1}};
  const bool client_sends = GENERATE(true, false);
  Conversation& talk = await_answer(
      world, client_sends ? world.converse(sender, slow) : world.converse(slow, sender));

  world.scheduler.set_paused("w-", true);
  world.run_for(100ms);
  REQUIRE((client_sends ? *talk.client : talk.server()).status() == Status::left);
  world.scheduler.set_paused("w-", false);

  CHECK_FALSE(await_close(world, talk).is_abnormal_close());
  CHECK(talk.is_whole());
  CHECK(world.finish() == "");
}

TEST_CASE("a QP error and a disconnect, in either order, make one teardown") {
  World world(each_seed());
  world.start();
  Conversation& talk = await_answer(world, world.converse(sending(1000), sending(1000)));
  Peer& leaver = GENERATE(true, false) ? *talk.client : talk.server();
  const std::uint32_t leg =
      (GENERATE(true, false) ? *talk.client : talk.server()).remote_qp_number();
  leaver.leave(Peer::Departure::disconnect, 100us);
  world.fabric.after(GENERATE(0us, 130us, 200us), [&] {
    if (const ibv_qp* qp = world.fabric.queue_pair(leg)) world.fabric.break_queue_pair(qp);
  });
  await_close(world, talk);
  CHECK(world.run_until([&] { return talk.has_ended(); }));
  CHECK(world.finish() == "");
}

TEST_CASE("peers that close together make one teardown") {
  World world(each_seed());
  world.start();
  Conversation& talk = connected(world);
  world.run_for(1ms);
  talk.client->leave();
  talk.server().leave();
  CHECK_FALSE(await_close(world, talk).is_abnormal_close());
  world.run_for(10ms);
  CHECK(talk.client->was_answered());
  CHECK(talk.server().was_answered());
  CHECK(world.finish() == "");
}

TEST_CASE("the relay answers a disconnect, and waits only so long for an answer to its own") {
  World world(each_seed());
  world.start();
  Conversation& talk =
      await_answer(world, world.converse({}, {.manners = {.answers_disconnect = false}}));
  talk.client->leave();
  CHECK(world.run_until([&] { return talk.client->was_answered(); }, 100ms));
  const auto holds = [&](const std::string& objects) {
    return std::ranges::count(world.fabric.leaks(world.host), objects) == 1;
  };
  world.run_for(1s);
  CHECK(talk.server().status() == Status::disconnected);
  CHECK(world.fabric.queue_pairs(world.host).empty());
  // The listener, and the leg that waits. The kernel alone would wait for over a minute.
  CHECK(holds("2 CM id"));
  CHECK(world.eventually([&] { return holds("1 CM id"); }, 10s));
  CHECK(world.finish() == "");
}

TEST_CASE("a receiver that never reads again is given close_timeout, and the loss is logged") {
  World world(each_seed());
  world.route().close_timeout = 8s;
  world.start();
  Conversation& talk = world.converse(sending(6, Disconnect::after_sending), stalling(1h));
  const LogLine& close = await_close(world, talk, 10s);
  CHECK(world.fabric.now() > 8s);
  CHECK(close.field("reason") == "close_timeout");
  CHECK(close.number("client_unconfirmed") >= 5);
  CHECK(world.finish() == "");
}

TEST_CASE("late flushes of a dead peer's full queues do not touch the next connection") {
  World world(each_seed());
  world.fabric.quirks().destroy_purges_completions = false;
  world.fabric.timing().flush = GENERATE(20us, 200us, 20ms);
  world.start();
  // It keeps the CQs in use, so that they outlive the connection that dies.
  connected(world);
  Conversation& dying = await_answer(world, world.converse(stalling(1h, 100), stalling(1h, 100)));
  world.run_for(10ms);
  REQUIRE(world.status().connections.back().usage.credits.client.in_use == world.route().window);
  CHECK(world.status().routes[0].usage.credits.client.in_use == world.route().window);
  dying.client->leave(Peer::Departure::exit);
  dying.server().leave(Peer::Departure::exit);

  std::vector<Conversation*> successors;
  for (const Duration delay : {0us, 100us, 200us, 400us}) {
    successors.push_back(&world.converse(ticking(100ms), sending(50), {.delay = delay}));
  }
  for (const Conversation* each : successors) await_whole(world, *each);
  CHECK(world.close_of(dying).is_abnormal_close());
  CHECK(world.status().connections.size() == 5);
  CHECK(world.finish() == "");
}

TEST_CASE("no CQ overruns when every queue is full, polling pauses and all QPs fail together") {
  constexpr std::uint32_t limit = 20;
  World world(each_seed(), {.device = {.max_cqe = GENERATE(50, 32767)}});
  world.route().max_connections = limit;
  world.route().window = 16;
  world.start();
  // The receive queues are full one way, and the send queues the other.
  for (std::uint32_t count = 0; count < limit; ++count) {
    count % 2 == 0 ? world.converse(sending(100), stalling(1h))
                   : world.converse(stalling(1h), sending(100));
  }
  world.run_for(100ms);
  REQUIRE(try_connecting(world).client->status() == Status::rejected);

  world.scheduler.set_paused("w-", true);
  for (const ibv_qp* qp : world.fabric.queue_pairs(world.host)) world.fabric.break_queue_pair(qp);
  world.run_for(100ms);
  world.scheduler.set_paused("w-", false);
  CHECK(world.eventually([&] { return world.status().connections.empty(); }));
  CHECK(world.logged("connection closed abnormally").size() == limit);
  CHECK(world.finish() == "");
}

TEST_CASE("a stop delivers every message whose send completed, both ways") {
  World world(each_seed());
  world.start();
  const Script flood{.sends = {.count = 1'000'000}, .depth = 32};
  for (int count = 0; count < 3; ++count) await_answer(world, world.converse(flood, flood));
  world.relay().stop();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 5s));
  CHECK_FALSE(world.relay().failure());
  for (const Conversation& talk : world.conversations) {
    CHECK(talk.client->completed() > 0);
    CHECK(talk.server().received() >= talk.client->completed());
    CHECK(talk.client->received() >= talk.server().completed());
    CHECK(talk.has_ended());
  }
  CHECK(world.logged("connection closed").size() == 3);
  CHECK(world.finish() == "");
}

TEST_CASE("a stop ends within stop_timeout, and logs what a stalled receiver never took") {
  World world(each_seed());
  world.config.stop_timeout = 3s;
  world.config.log.level = log::Level::error;
  world.start();
  Conversation& talk = await_answer(world, world.converse(sending(100), stalling(1h)));
  world.run_for(10ms);
  world.relay().stop();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 3s + 100ms));
  CHECK(world.close_of(talk).field("reason") == "stop_timeout");
  CHECK(world.close_of(talk).number("client_unconfirmed") >= world.route().window);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
