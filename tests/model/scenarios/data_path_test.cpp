// Which data path a card gets, and where a connection's work goes.

#include <set>

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

using Lanes = kinds::messages::Lanes;

std::string paths_of(const World& world) {
  std::map<std::string, std::string_view> by_device;
  for (const control::WorkerStatus& worker : world.status().workers)
    by_device[worker.device] = worker.data_path;
  return std::string(by_device["front"]) + ' ' + std::string(by_device["back"]);
}

/// Records which of the relay's devices have had a send posted through verbs.
void watch_verbs_posts(World& world, std::set<std::string>& devices) {
  world.host.intercept = [&devices](std::string_view call, const ibv_qp* qp) {
    if (call == "ibv_post_send") devices.insert(qp->context->device->name);
    return false;
  };
}

std::vector<std::uint64_t> legs_of_workers(const World& world) {
  std::vector<std::uint64_t> legs;
  for (const control::WorkerStatus& worker : world.status().workers) legs.push_back(worker.legs);
  return legs;
}

std::uint64_t busy_workers(const World& world) {
  return static_cast<std::uint64_t>(
      std::ranges::count_if(world.status().workers, &control::WorkerStatus::send_posts));
}

}  // namespace

TEST_CASE("each ConnectX takes the direct path, and any other card verbs") {
  const bool is_mixed = GENERATE(false, true);
  World world(each_seed(), {.device = {.card = mlx5},
                            .other_cards = {{}, is_mixed ? std::optional(irdma) : std::nullopt}});
  world.config.data_path = queues::DataPath::mlx5;
  std::set<std::string> through_verbs;
  watch_verbs_posts(world, through_verbs);
  // A client that comes during the self-tests waits for them.
  world.launch();
  await_whole(world, world.converse(sending(50), sending(50), {.delay = 1ms}));
  CHECK(through_verbs == (is_mixed ? std::set<std::string>{"back"} : std::set<std::string>{}));
  CHECK(paths_of(world) == (is_mixed ? "mlx5 verbs" : "mlx5 mlx5"));
  CHECK(world.logged("using verbs").size() == (is_mixed ? 1 : 0));
  CHECK(world.finish() == "");
}

TEST_CASE("a card that fails its self-test uses verbs, until its port comes up and it passes") {
  World world(each_seed(), {.device = {.card = mlx5}});
  world.config.data_path = queues::DataPath::mlx5;
  world.fabric.set_cut(world.back, true);
  world.start();
  world.fabric.set_cut(world.back, false);
  REQUIRE(world.logged("using verbs").size() == 1);
  CHECK_THAT(world.logged("using verbs").front().field("detail"),
             ContainsSubstring("its self-test failed in round 1"));
  world.run_for(30s);
  Conversation& earlier = world.converse(ticking(1s));
  await_answer(world, earlier);
  CHECK(paths_of(world) == "mlx5 verbs");

  world.fabric.set_active(world.back, false);
  world.fabric.set_active(world.back, true);
  REQUIRE(world.eventually([&] { return paths_of(world) == "mlx5 mlx5"; }));
  connected(world);
  await_whole(world, earlier);
  CHECK(world.finish() == "");
}

TEST_CASE("data_path changes only with a restart") {
  World world(1, {.device = {.card = mlx5}});
  world.config.data_path = queues::DataPath::verbs;
  world.start();
  world.config.data_path = queues::DataPath::mlx5;
  CHECK(world.reload().needs_restart == std::vector<std::string>{"data_path"});
  connected(world);
  CHECK(paths_of(world) == "verbs verbs");
  CHECK(world.finish() == "");
}

TEST_CASE("the lanes of a connection share a worker, unless it is one of the first two") {
  // Some other cards need both lanes on one worker, whatever the setting.
  World world(1, {.device = {.card = mlx5}});
  Lanes& lanes = world.route().kind_settings.as<kinds::messages::Settings>().lanes;
  lanes = GENERATE(Lanes::automatic, Lanes::together, Lanes::apart);
  world.start();
  connected(world);
  CHECK(busy_workers(world) == (lanes == Lanes::together ? 1 : 2));
  connected(world);
  connected(world);
  std::vector legs = legs_of_workers(world);
  std::ranges::sort(legs);
  CHECK(legs == (lanes == Lanes::apart ? std::vector<std::uint64_t>{3, 3}
                                       : std::vector<std::uint64_t>{2, 4}));
  CHECK(world.finish() == "");
}

TEST_CASE("staged connections are spread over the workers of both ports") {
  World world;
  world.config.routes.clear();
  world.add_route("rping");
  world.start();
  for (int count = 0; count < 4; ++count) {
    await_whole(world, world.store({.dialect = &rping_dialect, .commands = 3}));
  }
  CHECK(legs_of_workers(world) == std::vector<std::uint64_t>{4, 4});
  CHECK(busy_workers(world) == 2);
  CHECK(world.finish() == "");
}

TEST_CASE("a chain takes at most half the window, so that the sender need not wait for all of it") {
  World world(each_seed());
  world.route().window = 16;
  world.start();
  Conversation& talk = world.converse({.sends = {.count = 16}, .depth = 16, .first_pause = 1s});
  await_answer(world, talk);
  world.run_for(100ms);
  // The whole window arrives before the worker looks.
  world.scheduler.set_paused("w-", true);
  world.run_for(2s);
  world.scheduler.set_paused("w-", false);
  await_whole(world, talk);
  CHECK(
      std::ranges::max(world.status().workers, {}, &control::WorkerStatus::send_posts).send_posts ==
      2);
  CHECK(world.finish() == "");
}

TEST_CASE("a size that the card cannot send inline stops the start, by name") {
  World world(1, {.device = {.card = irdma}});
  world.route().kind_settings.as<kinds::messages::Settings>().max_inline_size = 200;
  world.launch();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }, 5s));
  CHECK_THAT(world.relay().failure().value_or(""),
             ContainsSubstring("cannot send 200 bytes inline; lower max_inline_size"));
}

}  // namespace ibrelay::model
