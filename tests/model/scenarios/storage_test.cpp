// Staged protocols: ordering, isolation and admission.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint16_t storage_port = first_route_port + 1;
constexpr std::uint32_t admin_depth = 32;
constexpr std::uint32_t queue_depth = 8;

struct NvmeQueue {
  std::uint32_t number = 0;
  std::uint16_t controller = 1;
  std::size_t client = 0;
};

Conversation& open_queue(World& world, NvmeQueue queue, Workload workload = {.commands = 1}) {
  workload.controller = queue.controller;
  const Bytes greeting = queue.number == 0
                             ? nvme_greeting(0, admin_depth, 0)
                             : nvme_greeting(queue.number, queue_depth, queue.controller);
  return world.store(workload, {.greeting = greeting}, {.greeting = nvme_welcome()},
                     {.port = storage_port, .client = queue.client});
}

void allow_controllers(World& world, std::uint64_t count) {
  world.config.memory_limit = count * control::cost_per_client(world.config.routes[1]).memory;
}

}  // namespace

TEST_CASE("a route that is renamed keeps its controllers") {
  World world(each_seed());
  world.add_route("nvme-of");
  // A queue that missed its controller's reservation would not fit.
  allow_controllers(world, 1);
  world.start();
  await_whole(world, open_queue(world, {.number = 0}));
  world.config.routes[1].name = "renamed";
  REQUIRE(world.reload().error.empty());
  await_whole(world, open_queue(world, {.number = 1}));

  const control::Status status = world.status();
  REQUIRE(status.routes.size() == 2);
  CHECK(status.routes[1].connections == 2);
  for (const control::ConnectionStatus& connection : status.connections)
    CHECK(connection.route == "renamed");
  CHECK(world.finish() == "");
}

TEST_CASE("each staged protocol carries verified data both ways") {
  World world(each_seed());
  const std::string protocol = GENERATE("rping", "nvme-of", "nfs");
  world.add_route(protocol);
  world.start();
  Workload workload{.commands = 40, .depth = queue_depth, .max_length = 8192};
  if (protocol == "nvme-of") {
    await_whole(world, open_queue(world, {}, workload));
    await_whole(world, open_queue(world, {.number = 1}, workload));
  } else {
    workload.dialect = protocol == "nfs" ? &nfs_dialect : &rping_dialect;
    workload.depth = protocol == "nfs" ? queue_depth : 1;
    await_whole(world, world.store(workload, {}, {}, {.port = storage_port}));
  }
  const control::Totals totals = world.status().routes[1].totals;
  CHECK(totals.pulled_bytes > 0);
  CHECK(totals.pushed_bytes > 0);
  CHECK(world.finish() == "");
}

TEST_CASE("once the relay sees a client's leg end, it posts nothing more to the target") {
  World world(each_seed());
  world.add_route("nvme-of");
  world.start();
  await_whole(world, open_queue(world, {}));
  Conversation& queue = await_answer(
      world, open_queue(world, {.number = 1},
                        {.commands = 1'000'000, .depth = queue_depth, .max_length = 8192}));
  world.run_for(200us + world.fabric.random().up_to(200us));

  // Commands and finished pulls pile up in the CQ, and only the control thread hears of the end.
  world.scheduler.set_paused("w-", true);
  world.run_for(10ms);
  const std::uint32_t at_target = queue.server().received();
  REQUIRE(queue.client->completed() > at_target);
  queue.client->leave(Peer::Departure::exit);
  world.run_for(10ms);
  int late_posts = 0;
  world.host.intercept = [&](std::string_view call, const ibv_qp* qp) {
    if (call == "ibv_post_send" && qp->qp_num == queue.server().remote_qp_number()) ++late_posts;
    return false;
  };
  world.scheduler.set_paused("w-", false);

  CHECK(await_close(world, queue).number("client_abandoned") > 0);
  CHECK(late_posts == 0);
  CHECK(queue.server().received() == at_target);
  CHECK(world.finish() == "");
}

TEST_CASE("keep-alives and replies never wait for staging") {
  World world(each_seed());
  world.add_route("nvme-of");
  world.start();
  await_whole(world, open_queue(world, {}));
  // Staging holds two of the five large commands. The hundred behind them have no data.
  Workload workload{.commands = 106, .depth = queue_depth};
  workload.steps.resize(workload.commands, {Transfer::none, 0});
  std::fill_n(&workload.steps[1], 5,
              Workload::Step{GENERATE(Transfer::to_server, Transfer::to_client), 6400});
  Conversation& queue = open_queue(world, {.number = 1}, workload);
  REQUIRE(world.run_until([&] { return !queue.servers.empty(); }));
  queue.server_as<StorageServer>().hold();

  REQUIRE(world.run_until([&] { return queue.client->received() == 101; }, 1s));
  CHECK(queue.server().received() == 101 + 2);
  CHECK(world.status().connections.back().usage.staging_bytes == 2 * 6400UL);
  queue.server_as<StorageServer>().release();
  await_whole(world, queue);
  CHECK(world.finish() == "");
}

TEST_CASE("admission reserves whole controllers: 500 hosts fit, and no I/O queue is refused") {
  constexpr std::size_t hosts = 500;
  World world(1, {.clients = hosts + 1});
  world.add_route("nvme-of");
  allow_controllers(world, hosts);
  world.limits.memlock = hosts * control::cost_per_client(world.config.routes[1]).locked;
  world.host.memlock_limit = *world.limits.memlock;
  world.start();
  const auto await_all = [&](std::size_t first) {
    REQUIRE(world.eventually([&] {
      return std::all_of(world.conversations.begin() + static_cast<std::ptrdiff_t>(first),
                         world.conversations.end(), std::mem_fn(&Conversation::is_whole));
    }));
  };
  for (std::size_t client = 0; client < hosts; ++client) open_queue(world, {.client = client});
  await_all(0);
  // Most of the memory is unused, but it is all spoken for.
  CHECK(await_answer(world, open_queue(world, {.client = hosts})).client->status() ==
        Status::rejected);
  CHECK(rejections(world, control::Reason::memory_limit) == 1);

  for (std::size_t count = 0; count < 4 * hosts; ++count) {
    open_queue(world, {.number = static_cast<std::uint32_t>(count % 4 + 1), .client = count / 4});
  }
  await_all(hosts + 1);
  CHECK(world.status().routes[1].connections == 5 * hosts);
  CHECK(world.finish() == "");
}

TEST_CASE("an I/O queue is admitted during a drain, and past the limit on connect rate") {
  World world(each_seed());
  world.add_route("nvme-of").max_connect_rate = 1;
  world.start();
  await_whole(world, open_queue(world, {}));
  world.relay().drains().drain({}, std::nullopt);
  for (std::uint32_t number = 1; number <= 4; ++number) {
    await_whole(world, open_queue(world, {.number = number}));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("an I/O queue takes a place of its own controller, not of one still being set up") {
  World world(each_seed());
  world.add_route("nvme-of");
  allow_controllers(world, 2);
  world.start();
  await_whole(world, open_queue(world, {.controller = 1}));
  // The target is slow to name the same host's second controller.
  Conversation& second = open_queue(world, {.controller = 2}, {.commands = 1, .thought = 100s});
  await_answer(world, second);
  await_whole(world, open_queue(world, {.number = 1, .controller = 1}));
  REQUIRE_FALSE(second.is_whole());
  await_whole(world, second);
  for (std::uint32_t number = 1; number <= 4; ++number) {
    CHECK(await_answer(world, open_queue(world, {number, 2})).was_established());
  }
  CHECK(world.finish() == "");
}

TEST_CASE("an admin queue may fail over, and its I/O queues follow it and nothing else") {
  World world(each_seed(), {.servers = 3});
  world.add_route("nvme-of");
  world.start();
  Conversation& first = open_queue(world, {});
  await_whole(world, first);
  const std::size_t preferred = server_of(world, first);
  first.client->leave();
  await_close(world, first);

  world.servers[preferred].stop_listening();
  Conversation& admin = open_queue(world, {.controller = 2});
  await_whole(world, admin);
  const std::size_t chosen = server_of(world, admin);
  world.start_listening(preferred);
  world.run_for(60s);
  CHECK(server_of(world, await_answer(world, open_queue(world, {1, 2}))) == chosen);

  world.servers[chosen].stop_listening();
  Conversation& refused = await_answer(world, open_queue(world, {2, 2}));
  CHECK(refused.client->status() == Status::rejected);
  CHECK(refused.servers.empty());
  CHECK(world.finish() == "");
}

TEST_CASE("an NFS client stays with its server, even while that is down") {
  World world(each_seed(), {.servers = 3});
  world.add_route("nfs");
  world.start();
  const auto mount = [&]() -> Conversation& {
    return await_answer(world,
                        world.store({.dialect = &nfs_dialect}, {}, {}, {.port = storage_port}));
  };
  const std::size_t own = server_of(world, mount());
  world.servers[own].stop_listening();
  CHECK(mount().servers.empty());
  world.start_listening(own);
  CHECK(server_of(world, mount()) == own);
  CHECK(world.finish() == "");
}

TEST_CASE("one-sided traffic on a messages route is named, with the protocol to set") {
  World world(each_seed());
  world.start();
  Conversation& talk = world.store({.dialect = &rping_dialect, .commands = 1, .thought = 1s});
  const LogLine& close = await_close(world, talk);
  CHECK(close.field("reason") == "one_sided");
  CHECK_THAT(close.text,
             ContainsSubstring("the server") && ContainsSubstring("set protocol: rping"));
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
