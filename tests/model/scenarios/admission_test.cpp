// Who may connect, and how much they may take.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

/// The client is rejected for this reason, before the relay takes anything or asks a backend.
void expect_refusal(World& world, std::size_t client, control::Reason reason) {
  const std::uint64_t before = rejections(world, reason);
  std::vector<std::string> costly_calls;
  world.host.intercept = [&](std::string_view call, const ibv_qp*) {
    if (call != "rdma_init_qp_attr" && call != "rdma_reject") costly_calls.emplace_back(call);
    return false;
  };
  CHECK(try_connecting(world, {.client = client}).client->status() == Status::rejected);
  world.host.intercept = nullptr;
  CHECK(rejections(world, reason) == before + 1);
  CHECK(costly_calls == std::vector<std::string>());
}

void let_connections_rest(World& world) { world.run_for(10ms); }

}  // namespace

TEST_CASE("allow and deny are checked before memory is committed") {
  World world(each_seed(), {.clients = 4});
  world.route().allow = {{address_of("198.18.1.2"), 31}};
  world.route().deny = {{address_of("198.18.1.3"), 32}};
  world.start();
  world.host.peak_registered_bytes = 0;
  for (const std::size_t client : {0U, 2U, 3U})
    expect_refusal(world, client, control::Reason::denied);
  CHECK(world.host.peak_registered_bytes == 0);
  std::vector<std::string> rules;
  for (const LogLine& line : world.logged("connection rejected")) {
    rules.push_back(line.field("detail"));
  }
  CHECK(rules == std::vector<std::string>{"allow does not list 198.18.1.1",
                                          "deny lists 198.18.1.3/32",
                                          "allow does not list 198.18.1.4"});
  connected(world, {.client = 1});
  CHECK(world.finish() == "");
}

TEST_CASE("a limit for each client leaves room for the others, and a close makes room again") {
  World world(each_seed(), {.clients = 2});
  world.route().max_connections_per_client = 2;
  world.start();
  Conversation& first = connected(world);
  connected(world);
  let_connections_rest(world);
  expect_refusal(world, 0, control::Reason::max_connections_per_client);
  connected(world, {.client = 1});
  first.client->leave();
  await_close(world, first);
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE("connects beyond the allowed rate are refused until time has passed") {
  World world(each_seed());
  world.route().max_connect_rate = 2;
  world.start();
  connected(world);
  connected(world);
  let_connections_rest(world);
  expect_refusal(world, 0, control::Reason::max_connect_rate);
  world.run_for(600ms);
  connected(world);
  CHECK(world.finish() == "");
}

TEST_CASE("with memory or memlock for two connections, the third is refused and two continue") {
  World world(each_seed());
  message_size_of(world.route()) = 16 * 1024;
  const control::Cost two = control::cost_per_client(world.route()) * 2;
  const bool by_memlock = GENERATE(true, false);
  if (by_memlock) {
    world.limits.memlock = world.host.memlock_limit = two.locked;
  } else {
    world.config.memory_limit = two.memory;
  }
  world.start();
  Script later = sending(10);
  later.first_pause = 1s;
  Conversation& one = await_answer(world, world.converse(later, later));
  Conversation& other = await_answer(world, world.converse(later, later));
  expect_refusal(world, 0, by_memlock ? control::Reason::memlock : control::Reason::memory_limit);
  await_whole(world, one);
  await_whole(world, other);
  CHECK(world.finish() == "");
}

TEST_CASE("a client that is over its own limit uses up none of the connect rate") {
  World world(each_seed(), {.clients = 2});
  world.route().max_connect_rate = 2;
  world.route().max_connections_per_client = 1;
  world.start();
  connected(world);
  for (int count = 0; count < 10; ++count) try_connecting(world);
  CHECK(rejections(world, control::Reason::max_connections_per_client) == 10);
  connected(world, {.client = 1});
  CHECK(world.finish() == "");
}

TEST_CASE("a client that connects without pause leaves some of the rate to one that was refused") {
  World world(1, {.clients = 2});
  world.route().max_connect_rate = 2;
  world.start();
  const auto hammer = [&](int rounds) {
    for (; rounds > 0; --rounds) {
      world.run_for(100ms);
      try_connecting(world).client->leave();
    }
  };
  hammer(20);
  REQUIRE_FALSE(try_connecting(world, {.client = 1}).was_established());
  for (int count = 0; count < 3; ++count) {
    hammer(15);
    CHECK(try_connecting(world, {.client = 1}).was_established());
  }
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
