// Limits on traffic, and fair shares of a port that is full. With -s, the checks print
// what was measured on the model's clock.

#include "scenarios/rates.hpp"

namespace ibrelay::model {
namespace {

TEST_CASE("a route's rate is shared equally by clients, whatever their connections", "[shares]") {
  World world(1, {.clients = 3});
  world.route().rate_limits.max_rate = 2100;
  world.start();
  const Talks modest{&world.converse(ticking(10s), {}, {.client = 2})};
  const Talks many = flood(world, 64);
  const auto rates = rates_of(world, {many, flood(world, 1, {.client = 1}), modest}, 1s);
  check_near(rates[0], 1000);
  check_near(rates[1], 1000);
  check_near(rates[2], 100);
  // The connections of one client take turns too, though they are on two workers.
  for (Conversation* talk : many) CHECK(delivered({talk}) >= world.route().window + 10);
  CHECK(world.status().routes[0].totals.throttle_waits > 0);
  CHECK(world.status().routes[0].totals.throttle_overdue == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("a route's bandwidth is shared equally by large and small messages", "[shares]") {
  World world(1, {.clients = 2});
  message_size_of(world.route()) = 4096;
  world.route().rate_limits.max_bandwidth = 1 << 20;
  world.start();
  const auto rates =
      rates_of(world, {flood(world, 4, {}, 4096), flood(world, 1, {.client = 1}, 256)}, 1s);
  check_near(rates[0] * 4096, 1 << 19);
  check_near(rates[1] * 256, 1 << 19);
  CHECK(world.finish() == "");
}

TEST_CASE("each client has limits of its own, of which the tighter holds", "[shares]") {
  World world(1, {.clients = 2});
  world.route().rate_limits = {.max_bandwidth_per_client = 128'000, .max_rate_per_client = 1000};
  world.start();
  const auto rates =
      rates_of(world, {flood(world, 8, {}, 256), flood(world, 3, {.client = 1})}, 1s);
  check_near(rates[0], 500);
  check_near(rates[1], 1000);
  CHECK(world.finish() == "");
}

TEST_CASE("a reload sets, changes and lifts a limit on open connections", "[shares]") {
  World world(GENERATE(1U, 2U));
  world.add_route("nfs");
  world.start();
  const Script steady{.sends = {.count = without_end}, .depth = 1, .pause = 200us};
  Conversation& stream = await_answer(world, world.converse(steady));
  Conversation& storage = await_answer(world, copy_over_nfs(world, 1500, 8));
  const auto limit_to = [&](std::optional<std::uint64_t> rate) {
    for (config::Route& route : world.config.routes) route.rate_limits.max_rate = rate;
    REQUIRE(world.reload().error.empty());
  };
  for (const std::uint32_t rate : {200U, 600U}) {
    limit_to(rate);
    for (const double each : rates_of(world, {{&stream}, {&storage}}, 600ms))
      check_near(each, rate);
  }
  limit_to(1);
  world.run_for(500ms);
  limit_to(std::nullopt);
  // The sender is in the middle of a pause that suited the last limit.
  world.run_for(control::longest_auto_rnr_delay);
  CHECK(rates_of(world, {{&stream}}, 30ms)[0] > 4000);
  CHECK(world.run_until([&] { return storage.is_whole(); }, 100ms));
  CHECK(world.finish() == "");
}

TEST_CASE("a sender's pause follows the limit and the size of its messages", "[shares]") {
  World world;
  message_size_of(world.route()) = 4096;
  const bool is_set = GENERATE(false, true);
  if (is_set) world.route().rnr_delay = 60us;
  world.route().rate_limits.max_bandwidth = 400'000;
  world.start();
  const Talks large = flood(world, 1, {}, 4096);
  const Talks small = flood(world, 1, {}, 40);
  world.run_for(200ms);
  const auto code_of = [&](const Talks& talks) {
    return world.attributes_towards(*talks.front()->client).min_rnr_timer;
  };
  // The limit lets a quarter of the window of 8 through in 20.48 ms, and in 0.2 ms.
  CHECK(code_of(large) == control::rnr_timer_code(is_set ? 60us : 20480us));
  CHECK(code_of(small) == control::rnr_timer_code(is_set ? 60us : 200us));

  world.route().rate_limits = {};
  REQUIRE(world.reload().error.empty());
  world.run_for(1ms);
  CHECK(code_of(large) == control::rnr_timer_code(60us));
  CHECK(world.finish() == "");
}

TEST_CASE("storage commands are deferred while every receive stays posted", "[shares]") {
  World world(1, {.clients = 2});
  world.add_route("nfs").rate_limits.max_bandwidth = 2 << 20;
  world.start();
  Conversation& deep = copy_over_nfs(world, 1000, 32);
  Conversation& shallow = copy_over_nfs(world, 1000, 2, 1);
  for (const double rate : rates_of(world, {{&deep}, {&shallow}}, 1s)) {
    check_near(rate * 4096, 1 << 20);
  }
  CHECK(world.status().routes[1].totals.from.client.window_full == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("no limit holds a command or a credit for more than four seconds", "[shares]") {
  World world(each_seed());
  world.add_route("nfs");
  message_size_of(world.route()) = 16384;
  world.route().window = 1;
  // So that the sender uses a credit as soon as it has one.
  world.route().rnr_delay = 60us;
  for (config::Route& route : world.config.routes) route.rate_limits.max_bandwidth = 1024;
  world.start();
  const Talks stream = flood(world, 1, {}, 16384);
  Conversation& storage = copy_over_nfs(world, 16, 16);
  world.run_for(3s);
  CHECK(delivered({&storage}) == 1);
  const double early = delivered(stream);
  world.run_for(1010ms);
  CHECK(storage.is_whole());
  CHECK(delivered(stream) == early + 1);
  CHECK(world.status().routes[0].totals.throttle_overdue == 1);
  CHECK(world.status().routes[1].totals.throttle_overdue >= 14);
  CHECK(world.logged("commands stuck").empty());
  CHECK(world.finish() == "");
}

TEST_CASE("keep-alives overtake commands that wait for their share", "[shares]") {
  World world(each_seed());
  world.add_route("nvme-of").rate_limits.max_rate = 1;
  world.start();
  Workload workload{.commands = 22, .depth = 2};
  workload.steps.assign(workload.commands, {Transfer::none, 0});
  workload.steps[1] = {Transfer::to_client, 512};
  Conversation& admin = world.store(workload, {.greeting = nvme_greeting(0, 32, 0)},
                                    {.greeting = nvme_welcome()}, {.port = second_route_port});
  world.run_for(100ms);
  CHECK(admin.client->received() == 21);
  await_whole(world, admin);
  CHECK(world.finish() == "");
}

TEST_CASE("a connection that closes under a limit delivers everything at once", "[shares]") {
  World world(each_seed());
  world.add_route("nfs");
  for (config::Route& route : world.config.routes) route.rate_limits.max_rate = 1;
  world.start();
  Conversation& stream = world.converse(sending(9, Disconnect::after_sending));
  CHECK_FALSE(await_close(world, stream, 500ms).is_abnormal_close());
  CHECK(stream.server().received() == 9);

  Conversation& storage = await_answer(world, copy_over_nfs(world, 16, 16));
  world.run_for(10ms);
  CHECK(storage.client->received() == 1);
  world.relay().stop();
  CHECK_FALSE(await_close(world, storage, 1s).is_abnormal_close());
  CHECK(storage.is_whole());
  CHECK(world.finish() == "");
}

TEST_CASE("routes share a full port by weight, and their clients equally", "[shares]") {
  // One lane of 2 Gb/s.
  World world(1, {.device = {.active_width = 1, .active_speed = 1}, .clients = 2});
  world.add_route().rate_limits.weight = 3;
  for (config::Route& route : world.config.routes) message_size_of(route) = 4096;
  world.start();
  const auto rates =
      rates_of(world,
               {flood(world, 8, {}, 4096), flood(world, 4, {.port = second_route_port}, 4096),
                flood(world, 1, {.port = second_route_port, .client = 1}, 4096)},
               30ms);
  const double usable = 0.9 * 2e9 / 8 / 4096;
  check_near(rates[0], usable / 4);
  check_near(rates[1], usable * 3 / 8);
  check_near(rates[2], usable * 3 / 8);
  CHECK(world.finish() == "");
}

}  // namespace
}  // namespace ibrelay::model
