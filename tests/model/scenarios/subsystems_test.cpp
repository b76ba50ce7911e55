// NVMe hosts and subsystems by name: who may connect, and which backend serves them.

#include "kinds/staged/settings.hpp"
#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint16_t invalid_host = 0x8308;
constexpr std::uint16_t controller_busy = 0x0302;

struct Asking {
  std::string subsystem;
  std::uint32_t queue = 0;
  std::string host = "nqn.host";
  std::uint16_t refusal = 0;
  std::uint32_t commands = 20;
};

/// Every target calls every controller 1.
Conversation& ask(World& world, const Asking& asking) {
  const bool is_admin = asking.queue == 0;
  const Workload workload{
      .commands = asking.commands,
      .max_length = 8192,
      .controller = 1,
      .opening = nvme_connect_data(asking.host, asking.subsystem, is_admin ? 0xffff : 1),
      .refusal = asking.refusal != 0 ? nvme_refusal(asking.queue, asking.refusal) : Bytes()};
  return world.store(workload, {.greeting = nvme_greeting(asking.queue, 8, is_admin ? 0 : 1)},
                     {.greeting = nvme_welcome()}, {.port = first_route_port + 1});
}

std::size_t served_by(World& world, const Asking& asking) {
  Conversation& talk = ask(world, asking);
  await_whole(world, talk);
  return server_of(world, talk);
}

void expect_declined(World& world, const Asking& asking) {
  Conversation& talk = ask(world, asking);
  talk.is_answered_by_relay = true;
  REQUIRE(world.run_until([&] { return talk.client->has_ended(); }));
  CHECK(talk.client->received() == 1);
  world.run_for(10ms);
}

/// Server 0 has "nqn.a", and every other "nqn.b".
config::Route& add_arrays(World& world) {
  config::Route& route = world.add_route("nvme-of");
  for (config::Backend& backend : route.backends) backend.subsystems = {"nqn.b"};
  route.backends[0].subsystems = {"nqn.a"};
  return route;
}

protocols::Access& access_of(config::Route& route) {
  return route.kind_settings.as<kinds::staged::Settings>().access;
}

}  // namespace

TEST_CASE("each queue reaches its subsystem's array, though two controllers have one id") {
  World world(each_seed(), {.servers = 2});
  world.config.memory_limit = 2 * control::cost_per_client(add_arrays(world)).memory;
  world.start();
  CHECK(served_by(world, {"nqn.a"}) == 0);
  CHECK(served_by(world, {"nqn.b"}) == 1);

  // All at once, so that each controller's places are full of the other's queues for a while.
  std::vector<Conversation*> queues;
  for (std::uint32_t count = 0; count < 8; ++count) {
    queues.push_back(&ask(world, {count < 4 ? "nqn.a" : "nqn.b", count % 4 + 1}));
  }
  for (std::size_t count = 0; count < queues.size(); ++count) {
    await_whole(world, *queues[count]);
    CHECK(server_of(world, *queues[count]) == count / 4);
  }
  const std::vector<control::StorageClientStatus> clients = world.status().storage_clients;
  REQUIRE(clients.size() == 2);
  for (const control::StorageClientStatus& client : clients) CHECK(client.connections == 5);
  CHECK(clients[1].identity.value_or(protocols::Identity()).subsystem == "nqn.b");
  CHECK(world.finish() == "");
  CHECK(world.close_of(*queues[5]).field("subsystem") == "nqn.b");
  CHECK(world.close_of(*queues[5]).number("queue") == 2);
  CHECK(world.close_of(*queues[5]).number("group") == clients[1].id);
}

TEST_CASE("a controller gets no more queues than its own, whatever room another has") {
  World world(each_seed(), {.servers = 2});
  add_arrays(world);
  world.start();
  served_by(world, {"nqn.a"});
  served_by(world, {"nqn.b"});
  for (std::uint32_t queue = 1; queue <= 4; ++queue) CHECK(served_by(world, {"nqn.a", queue}) == 0);
  expect_declined(world, {.subsystem = "nqn.a", .queue = 1, .refusal = controller_busy});
  CHECK(world.finish() == "");
}

TEST_CASE("a subsystem fails over among its own arrays, and its host is told when none is left") {
  World world(each_seed(), {.servers = 3});
  add_arrays(world);
  world.start();
  const std::size_t dead = GENERATE(1U, 2U);
  world.servers[dead].stop_listening();
  CHECK(served_by(world, {"nqn.b"}) == 3 - dead);

  world.servers[0].stop_listening();
  expect_declined(world, {.subsystem = "nqn.a", .refusal = controller_busy});
  CHECK(rejections(world, control::Reason::backend_unreachable) == 1);
  CHECK(served_by(world, {"nqn.2014-08.org.nvmexpress.discovery"}) == 3 - dead);
  expect_declined(world, {.subsystem = "nqn.c", .refusal = invalid_host});
  CHECK_THAT(world.logged("connection rejected").back().text,
             ContainsSubstring("no backend lists the subsystem") && ContainsSubstring("nqn.c"));
  CHECK(world.logged("connection rejected").size() == 2);
  CHECK(world.finish() == "");
}

TEST_CASE("a host that names no subsystem loses its connection, and holds nobody up") {
  World world(each_seed(), {.servers = 2});
  add_arrays(world);
  world.start();
  Conversation& silent = ask(world, {.subsystem = "nqn.a", .commands = 0});
  silent.is_answered_by_relay = true;
  CHECK(served_by(world, {"nqn.a"}) == 0);
  SECTION("in the end") {
    REQUIRE(world.eventually([&] { return silent.client->has_ended(); }, 20s));
    CHECK(rejections(world, control::Reason::client_silent) == 1);
  }
  SECTION("or when the relay stops") {}
  CHECK(silent.servers.empty());
  CHECK(world.finish() == "");
}

TEST_CASE("a host that is closed while its Connect is being denied is rejected only once") {
  World world(each_seed(), {.servers = 2});
  add_arrays(world);
  world.start();
  Conversation& talk = ask(world, {.subsystem = "nqn.c", .refusal = invalid_host});
  talk.is_answered_by_relay = true;
  // The backend is given up at the moment that the host is accepted.
  const auto backend_is = [&](bool is_chosen) {
    const std::vector<control::ConnectionStatus> all = world.status().connections;
    return !all.empty() && all.front().backend.empty() != is_chosen;
  };
  REQUIRE(world.run_until([&] { return backend_is(true); }));
  REQUIRE(world.run_until([&] { return backend_is(false); }));
  world.scheduler.set_paused("w-", true);
  world.run_for(100ms);
  REQUIRE(world.relay().close(world.status().connections.front().id));
  world.scheduler.set_paused("w-", false);
  REQUIRE(world.run_until([&] { return talk.client->has_ended(); }));
  world.run_for(2s);
  CHECK(rejections(world, control::Reason::closed_by_operator) == 1);
  CHECK(rejections(world, control::Reason::denied) == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("a target never sees the Connect of a host or subsystem that is not allowed") {
  World world(each_seed());
  access_of(world.add_route("nvme-of")) = {.hosts = {"nqn.host"}, .subsystems = {"nqn.a"}};
  world.start();
  served_by(world, {"nqn.a"});
  const Asking stranger = GENERATE(Asking{"nqn.a", 0, "nqn.other\x1b[2J", invalid_host},
                                   Asking{"nqn.a", 1, "nqn.host too", invalid_host},
                                   Asking{"nqn.b", 0, "nqn.host", invalid_host});
  Conversation& talk = ask(world, stranger);
  const LogLine& close = await_close(world, talk);
  CHECK(close.message == "connection closed");
  CHECK_THAT(close.field("host"), !ContainsSubstring("\x1b"));
  CHECK(talk.client->received() == 1);
  CHECK(talk.server().received() == 0);
  CHECK(rejections(world, control::Reason::denied) == 1);
  talk.is_answered_by_relay = true;
  CHECK(world.finish() == "");
}

TEST_CASE("a command that hangs at the server is shown, logged once, and timed") {
  World world(each_seed());
  world.add_route("nfs");
  world.start();
  Workload workload{.dialect = &nfs_dialect, .commands = 2, .thought = 1ms};
  workload.steps = {{Transfer::none, 0}, {Transfer::to_server, 4096}};
  Conversation& talk = world.store(workload, {}, {}, {.port = first_route_port + 1});
  REQUIRE(world.run_until([&] { return !talk.servers.empty(); }));
  talk.server_as<StorageServer>().hold();
  world.run_for(4s);
  CHECK(world.logged("commands stuck").empty());
  world.run_for(16s);
  REQUIRE(world.logged("commands stuck").size() == 1);
  CHECK(world.logged("commands stuck")[0].field("oldest_at") == "server");
  const worker::Backlog backlog = world.status().routes[1].usage.backlog;
  CHECK(backlog.commands == 1);
  CHECK(std::chrono::round<std::chrono::seconds>(backlog.oldest) == 20s);

  talk.server_as<StorageServer>().release();
  world.run_for(2s);
  CHECK(world.logged("commands no longer stuck").size() == 1);
  const control::StorageClientStatus client = world.status().storage_clients.at(0);
  CHECK(client.backlog.commands == 0);
  CHECK(client.commands.all().commands == 2);
  CHECK((client.commands.microseconds[0] + 500'000) / 1'000'000 == 20);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
