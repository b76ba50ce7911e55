// Planned closes of staged connections, and what the log says of the others.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

constexpr Dialling to_storage{.port = first_route_port + 1};
const Workload endless{.commands = 1'000'000, .depth = 4, .max_length = 2048};

Conversation& connect_queue(World& world, std::uint32_t number, Workload workload) {
  workload.controller = 1;
  const Bytes data = number == 0 ? nvme_greeting(0, 32, 0) : nvme_greeting(number, 8, 1);
  Conversation& queue =
      world.store(workload, {.greeting = data}, {.greeting = nvme_welcome()}, to_storage);
  REQUIRE(world.run_until([&] { return queue.client->received() != 0; }));
  return queue;
}

/// Makes the server sit on every command with data, until the client has no more to send.
void stall_disk(World& world, const Conversation& talk) {
  talk.server_as<StorageServer>().hold();
  world.run_for(10ms);
  REQUIRE(talk.server().received() == talk.client->received() + endless.depth);
}

}  // namespace

TEST_CASE("a planned close finishes the commands in flight, on every queue of a controller") {
  World world(each_seed());
  world.add_route("nvme-of");
  world.start();
  Conversation& admin = connect_queue(world, 0, {.commands = 1});
  Conversation& idle = connect_queue(world, 1, {.commands = 1});
  Conversation& busy = connect_queue(world, 2, endless);
  stall_disk(world, busy);
  const std::uint32_t taken = busy.server().received();

  const std::string reason = GENERATE("stopped", "drained", "closed_by_operator");
  if (reason == "stopped") world.relay().stop();
  if (reason == "drained") world.relay().drains().drain({}, 1ms);
  if (reason == "closed_by_operator") world.relay().close(world.status().connections.at(1).id);
  world.run_for(20s);
  for (const Conversation* each : {&admin, &idle, &busy}) CHECK(each->client->is_established());

  busy.server_as<StorageServer>().release();
  for (const Conversation* each : {&admin, &idle, &busy}) {
    CHECK(await_close(world, *each, 1s).field("reason") == reason);
    CHECK_FALSE(world.close_of(*each).is_abnormal_close());
  }
  CHECK(busy.server().received() == taken);
  CHECK(busy.client->received() == taken);
  CHECK(world.close_of(busy).number("client_abandoned") == endless.depth);
  CHECK(world.status().routes[1].totals.undelivered() == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("a planned close waits for a dead disk only so long, and then says so") {
  World world(each_seed());
  world.add_route("nfs").close_timeout = 8s;
  const bool stops = GENERATE(true, false);
  world.config.stop_timeout = 3s;
  world.start();
  Workload calls = endless;
  calls.dialect = &nfs_dialect;
  Conversation& mount = await_answer(world, world.store(calls, {}, {}, to_storage));
  stall_disk(world, mount);

  stops ? world.relay().stop() : world.relay().drains().drain({}, 1ms);
  world.run_for(stops ? 2900ms : 7900ms);
  CHECK(mount.client->is_established());
  world.run_for(300ms);
  CHECK(world.close_of(mount).field("reason") == (stops ? "stop_timeout" : "close_timeout"));
  CHECK(world.close_of(mount).is_abnormal_close());
  CHECK(world.finish() == "");
}

TEST_CASE("a host that disconnects with commands in flight has lost nothing") {
  World world(each_seed());
  world.add_route("nvme-of");
  world.start();
  connect_queue(world, 0, {.commands = 1});
  Conversation& queue = connect_queue(world, 1, endless);
  queue.client->leave(Peer::Departure::disconnect, world.fabric.random().up_to(100us));
  CHECK(await_close(world, queue).field("reason") == "client_disconnected");
  CHECK_FALSE(world.close_of(queue).is_abnormal_close());
  CHECK(world.finish() == "");
}

TEST_CASE("a host with more commands than its queue is deep is slowed down, not closed") {
  World world(each_seed());
  world.add_route("nvme-of");
  world.start();
  connect_queue(world, 0, {.commands = 1});
  await_whole(world, connect_queue(world, 1, {.commands = 300, .depth = 64, .thought = 100us}));
  CHECK(world.finish() == "");
}

TEST_CASE("a QP that fails with no cause is not blamed on a storage peer") {
  World world;
  world.add_route("nvme-of");
  world.start();
  Conversation& admin = connect_queue(world, 0, {.commands = 1});
  world.run_for(1ms);
  // As Soft-RoCE may do after an outage: flushes, and no event.
  ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
  const Peer& peer = GENERATE(true, false) ? *admin.client : admin.server();
  REQUIRE(ibv_modify_qp(world.leg_to(peer), &failed, IBV_QP_STATE) == 0);
  CHECK_THAT(await_close(world, admin).text,
             ContainsSubstring("gave no cause") && !ContainsSubstring("read or write"));
  CHECK(world.finish() == "");
}

TEST_CASE("a messages route rejects a client whose private data shows that it cannot cross") {
  World world;
  world.start();
  Bytes rsockets(40);
  for (const auto& [offset, value] : {std::pair{0U, 1}, {1U, 2}, {3U, 128}, {23U, 2}, {37U, 1}}) {
    rsockets[offset] = static_cast<std::byte>(value);
  }
  const bool is_nvme = GENERATE(true, false);
  const Script client{.manners = {.greeting = is_nvme ? nvme_greeting(0, 32, 0) : rsockets}};
  Conversation& talk = await_answer(world, world.converse(client));
  CHECK(talk.client->status() == Status::rejected);
  CHECK(talk.servers.empty());
  CHECK_THAT(world.logged("connection rejected").at(0).text,
             ContainsSubstring(is_nvme ? "set protocol: nvme-of" : "rsockets"));
  CHECK(world.finish() == "");
}

TEST_CASE("one-sided traffic is named even if the disconnect overtakes its completions") {
  World world(each_seed());
  world.fabric.quirks().soft_roce_errors = true;
  world.fabric.timing().flush = 1s;
  world.start();
  Conversation& talk = world.store({.dialect = &rping_dialect, .commands = 1, .thought = 1s});
  CHECK(await_close(world, talk).field("reason") == "one_sided");
  CHECK(world.finish() == "");
}

TEST_CASE("a reply is delivered though its server disconnects at once") {
  World world(each_seed());
  world.add_route("nfs");
  world.start();
  Conversation& talk = world.store(
      {.dialect = &nfs_dialect, .commands = 1, .steps = {{Transfer::none, 0}}, .thought = 1ms}, {},
      {}, {.port = first_route_port + 1});
  REQUIRE(world.run_until([&] { return !talk.servers.empty() && talk.server().received() == 1; }));
  world.scheduler.set_paused("w-", true);
  world.run_for(2ms);
  talk.server().leave();
  world.run_for(2ms);
  world.scheduler.set_paused("w-", false);
  CHECK(await_close(world, talk).message == "connection closed");
  CHECK(talk.client->received() == 1);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
