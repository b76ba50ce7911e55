// Memory that follows use: windows and staging that are borrowed, and the limits of routes.

#include <map>

#include "fabric/state.hpp"
#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint32_t large_call = 16 * 1024;
constexpr std::uint64_t whole_staging = std::uint64_t{4} * large_call;

void let_window_grow(World& world) {
  world.route().window = 32;
  world.route().kind_settings.as<kinds::messages::Settings>().min_window = 2;
}

/// Each connection has a page of staging, and borrows for a large call.
config::Route& add_borrowing_route(World& world) {
  config::Route& route = world.add_route("nfs");
  limits_of(route).staging_size = whole_staging;
  route.kind_settings.as<kinds::staged::Settings>().min_staging_size = 4096;
  return route;
}

std::uint64_t room_for(std::uint64_t clients, const config::Route& route) {
  return control::cost_per_client(route).memory * clients + control::set_aside_for(route).memory;
}

Conversation& copy_files(World& world, std::uint32_t calls, std::uint32_t length = large_call,
                         std::uint16_t route = 1) {
  const Workload workload{
      .dialect = &nfs_dialect, .commands = calls, .depth = 8, .max_length = length, .thought = 2ms};
  return world.store(workload, {}, {},
                     {.port = static_cast<std::uint16_t>(first_route_port + route)});
}

/// Its server sits on four large reads.
Conversation& stalled_reads(World& world) {
  Workload workload{.dialect = &nfs_dialect, .commands = 5, .depth = 4};
  workload.steps.resize(workload.commands, {Transfer::to_client, large_call - 1024});
  workload.steps[0] = {Transfer::none, 0};
  Conversation& reader = world.store(workload, {}, {}, {.port = first_route_port + 1});
  REQUIRE(world.run_until([&] { return !reader.servers.empty(); }));
  reader.server_as<StorageServer>().hold();
  REQUIRE(world.run_until([&] { return reader.server().received() == 5; }));
  return reader;
}

std::uint64_t borrowed_by(const World& world, std::size_t route) {
  return world.status().routes[route].memory_borrowed;
}

std::uint64_t client_window(const World& world) {
  return world.status().connections.front().usage.credits.client.window;
}

Conversation& open_nvme_queue(World& world, std::uint32_t number, std::uint16_t controller = 1) {
  const Bytes greeting =
      number == 0 ? nvme_greeting(0, 32, 0) : nvme_greeting(number, 8, controller);
  return await_answer(world,
                      world.store({.commands = 1, .controller = controller}, {.greeting = greeting},
                                  {.greeting = nvme_welcome()}, {.port = first_route_port + 1}));
}

}  // namespace

TEST_CASE("a window grows for the side that is busy, and a silent sender keeps it") {
  World world(each_seed());
  let_window_grow(world);
  world.start();
  await_whole(world, world.converse({.sends = {.count = 500}, .depth = 32}, sending(1)));
  world.run_for(60s);
  CHECK(client_window(world) == 32);
  CHECK(world.status().connections.front().usage.credits.server.window == 2);
  CHECK(borrowed_by(world, 0) == os::round_up(32 * 256UL, os::page_size));
  CHECK(world.finish() == "");
}

TEST_CASE("a sender may leave a whole window with a receiver that has stalled") {
  World world(each_seed());
  let_window_grow(world);
  world.start();
  Conversation& talk = world.converse(sending(100), stalling(25s));
  world.run_for(24s);
  CHECK(talk.client->completed() >= 32);
  CHECK(talk.client->completed() <= 1 + 32);
  await_whole(world, talk);
  CHECK(world.finish() == "");
}

TEST_CASE("a window goes back once a slow sender has used the receives that were posted") {
  World world(each_seed());
  let_window_grow(world);
  world.start();
  // The stall fills the window, and the messages after it are too few to keep it.
  Conversation& talk =
      world.converse({.sends = {.count = 100}, .depth = 1, .pause = 500ms}, stalling(5s));
  world.run_for(6s);
  CHECK(client_window(world) == 32);
  const std::uint64_t with_window = world.host.registered_bytes;
  REQUIRE(world.run_until([&] { return world.host.registered_bytes < with_window; }));
  CHECK(client_window(world) == 2);
  await_whole(world, talk);
  CHECK(world.finish() == "");
}

TEST_CASE("with no room for its window, a busy connection goes on, and grows when there is") {
  World world(each_seed());
  let_window_grow(world);
  world.config.memory_limit = 4 * control::cost_per_client(world.route()).memory;
  world.start();
  Conversation& talk = await_answer(
      world, world.converse({.sends = {.count = 400}, .first_pause = 1s}, {.repost_delay = 50ms}));
  std::vector<Conversation*> idle;
  while (idle.size() < 3) idle.push_back(&await_answer(world, world.converse({})));
  REQUIRE(world.run_until([&] { return talk.server().received() >= 100; }));
  CHECK(world.status().routes[0].shortages > 0);
  CHECK(client_window(world) == 2);
  idle.front()->client->leave();
  await_whole(world, talk);
  CHECK(client_window(world) == 32);
  CHECK(world.finish() == "");
}

TEST_CASE("a lowered memory_limit takes back a busy window, and lends none again") {
  World world(each_seed());
  let_window_grow(world);
  world.start();
  Conversation& talk = world.converse({.sends = {.count = 100'000}}, {.repost_delay = 10ms});
  REQUIRE(world.eventually([&] { return borrowed_by(world, 0) != 0; }));
  world.run_for(1s);
  (GENERATE(false, true) ? world.config.memory_limit : world.route().memory_limit) =
      control::cost_per_client(world.route()).memory;
  REQUIRE(world.reload().error.empty());
  world.run_for(2s);
  const std::uint32_t so_far = talk.server().received();
  CHECK_FALSE(world.eventually([&] { return borrowed_by(world, 0) != 0; }, 5s));
  CHECK(talk.server().received() > so_far);
  CHECK(world.finish() == "");
}

TEST_CASE("busy storage connections come under a lowered memory_limit, if they can at all") {
  World world(each_seed());
  config::Route& route = add_borrowing_route(world);
  world.start();
  std::vector<Conversation*> talks;
  while (talks.size() < 3) talks.push_back(&copy_files(world, 1'000'000));
  REQUIRE(world.eventually([&] { return borrowed_by(world, 1) == 3 * whole_staging; }));

  std::optional<std::uint64_t>& limit =
      GENERATE(false, true) ? world.config.memory_limit : route.memory_limit;
  limit = room_for(3, route) - 1;
  CHECK_THAT(world.reload().error,
             ContainsSubstring("connections need " + std::to_string(room_for(3, route))));
  limit = room_for(3, route);
  REQUIRE(world.reload().error.empty());
  world.run_for(300ms);
  const std::uint32_t so_far = talks.back()->client->received();
  CHECK_FALSE(world.eventually([&] { return world.status().used.memory > limit; }, 500ms));
  CHECK(talks.back()->client->received() > so_far);
  CHECK(world.finish() == "");
}

TEST_CASE("staging is borrowed for large calls only, and unmapped when they stop") {
  World world(each_seed());
  add_borrowing_route(world);
  world.start();
  await_whole(world, copy_files(world, 20, 256));
  CHECK(world.status().routes[1].loans == 0);
  const std::uint64_t one_connection = world.host.registered_bytes;
  await_whole(world, copy_files(world, 40));
  CHECK(borrowed_by(world, 1) == whole_staging);
  world.run_for(5s);
  CHECK(borrowed_by(world, 1) == 0);
  CHECK(world.host.registered_bytes == 2 * one_connection);
  CHECK(world.finish() == "");
}

TEST_CASE("connections take turns at a pool that holds one loan, within memlock") {
  World world(each_seed());
  const config::Route& route = add_borrowing_route(world);
  const control::Cost all = control::cost_per_client(route) * 6 + control::set_aside_for(route);
  if (GENERATE(true, false)) {
    world.limits.memlock = world.host.memlock_limit = all.locked;
  } else {
    world.config.memory_limit = all.memory;
  }
  world.start();
  // Small calls come first, since a loan from the room of a later client would keep that one out.
  const auto copy = [&](std::uint32_t calls, Duration thought) -> Conversation& {
    Workload workload{.dialect = &nfs_dialect,
                      .commands = calls,
                      .depth = 8,
                      .max_length = large_call,
                      .thought = thought};
    workload.steps.resize(32, {Transfer::none, 0});
    return world.store(workload, {}, {}, {.port = first_route_port + 1});
  };
  Conversation& endless = copy(1'000'000, 40ms);
  std::vector<Conversation*> others;
  while (others.size() < 5) others.push_back(&copy(50, 5ms));
  for (Conversation* each : others) REQUIRE(await_answer(world, *each).was_established());
  for (const Conversation* each : others) {
    REQUIRE(world.run_until([&] { return each->is_whole(); }, 5s));
    CHECK(borrowed_by(world, 1) <= whole_staging);
  }
  CHECK(world.status().routes[1].shortages > 0);
  const std::uint32_t so_far = endless.client->received();
  CHECK(world.run_until([&] { return endless.client->received() > so_far + 10; }, 2s));
  CHECK(world.finish() == "");
}

TEST_CASE("a loan that never comes back costs its own connection, and only if another waits") {
  World world(each_seed());
  add_borrowing_route(world);
  add_borrowing_route(world);
  world.config.memory_limit =
      room_for(3, world.config.routes[1]) + room_for(1, world.config.routes[2]);
  world.start();
  Conversation& stalled = stalled_reads(world);
  world.run_for(100s);
  // Small calls have the connection's own staging, and another route has its own set aside.
  Conversation& small = copy_files(world, 20, 256);
  Conversation& elsewhere = copy_files(world, 20, large_call, 2);
  REQUIRE(world.run_until([&] { return small.is_whole() && elsewhere.is_whole(); }, 1s));
  world.run_for(5s);
  Conversation& waiter = copy_files(world, 20);
  world.run_for(world.config.routes[1].close_timeout - 1s);
  CHECK(stalled.client->is_established());
  CHECK_FALSE(waiter.is_whole());
  CHECK(await_close(world, stalled).field("reason") == "memory_limit");
  await_whole(world, waiter);
  CHECK(world.finish() == "");
}

TEST_CASE("borrowed staging holds no earlier client's bytes, and has a domain of one connection") {
  World world(each_seed());
  config::Route& route = add_borrowing_route(world);
  route.memory_limit = room_for(5, route);
  world.start();
  Conversation& earlier = copy_files(world, 40);
  await_whole(world, earlier);
  earlier.client->leave();
  await_close(world, earlier);
  stalled_reads(world);
  stalled_reads(world);

  std::map<const ibv_pd*, std::uint64_t> exposed;
  for (const auto& [key, region] : state().regions) {
    const bool is_exposed = region->host == &world.host && key == region->rkey &&
                            (region->access & IBV_ACCESS_REMOTE_READ) != 0;
    if (!is_exposed) continue;
    const ibv_mr& registered = *region;
    exposed[registered.pd] += registered.length;
    const std::span bytes(static_cast<const std::byte*>(registered.addr), registered.length);
    CHECK(std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{0}; }));
  }
  CHECK(exposed.size() == 2);
  for (const auto& [domain, bytes] : exposed) CHECK(bytes == 4096 + whole_staging);
  CHECK(world.finish() == "");
}

TEST_CASE("a route stays within its own memory_limit, and out of another's reserve") {
  World world(each_seed());
  world.add_route();
  const std::uint64_t one = control::cost_per_client(world.route()).memory;
  world.config.memory_limit = 4 * one;
  const bool by_reserve = GENERATE(true, false);
  (by_reserve ? world.config.routes[1].memory_reserve : world.route().memory_limit) = 2 * one;
  world.start();
  CHECK(world.status().routes[0].fit.connections == 2);
  connected(world);
  connected(world);
  CHECK(try_connecting(world).client->status() == Status::rejected);
  CHECK(rejections(world, control::Reason::memory_limit) == 1);
  CHECK(world.status().routes[0].memory_used == 2 * one);
  connected(world, {.port = first_route_port + 1});
  connected(world, {.port = first_route_port + 1});

  world.config.routes[1].memory_reserve = 5 * one;
  CHECK_THAT(world.reload().error, ContainsSubstring("lower a memory_reserve"));
  CHECK(world.finish() == "");
}

TEST_CASE("a controller has room for 128 I/O queues, unless that would keep other hosts out") {
  World world(1);
  config::Route& route = world.add_route("nvme-of");
  limits_of(route).spare_io_queues = 124;
  const int not_ready_reason = GENERATE(0, 1, 2);
  if (not_ready_reason == 1) route.max_connections_per_client = 10;
  if (not_ready_reason == 2) world.config.memory_limit = room_for(2, route);
  world.start();
  await_whole(world, open_nvme_queue(world, 0));
  const std::uint32_t queues = not_ready_reason == 0 ? 128 : 4;
  CHECK(world.status().used.connections == 1 + queues);
  // They are the controller's own, so a drain refuses none.
  world.relay().drains().drain({}, std::nullopt);
  for (std::uint32_t number = 1; number <= queues; ++number) {
    REQUIRE(open_nvme_queue(world, number).was_established());
  }
  world.relay().drains().resume({});
  CHECK(open_nvme_queue(world, 0, 2).was_established());
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
