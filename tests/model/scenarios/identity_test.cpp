// Who a server thinks is calling.

#include <set>

#include "config/addresses.hpp"
#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

/// The relay's address and port, as the server of this conversation sees them.
Address source_of(const World& world, const Conversation& talk) {
  for (const control::ConnectionStatus& connection : world.status().connections) {
    if (connection.legs.client.peer == talk.client->local_address())
      return connection.legs.server.local;
  }
  FAIL("the conversation has no connection");
  return {};
}

Address mount_from_port(World& world, std::uint16_t port, std::size_t client = 0) {
  world.clients[0].host().last_ephemeral_port = static_cast<std::uint16_t>(port - 1);
  Conversation& talk =
      world.store({.dialect = &nfs_dialect, .commands = 1}, {}, {}, {.client = client});
  await_whole(world, talk);
  REQUIRE(talk.client->local_address().port() == port);
  return source_of(world, talk);
}

}  // namespace

TEST_CASE("each client is dialled for from its own source, and never from another") {
  World world(each_seed(), {.servers = 2, .clients = 5});
  for (const char* address : {"198.19.0.10", "198.19.0.18"})
    world.fabric.add_address(world.back, address);
  world.route().source_rules = {
      {config::parse_subnet("198.18.1.1"), config::parse_subnet("198.19.0.10")},
      {config::parse_subnet("198.18.1.2/31"), config::parse_subnet("198.19.0.18/31")}};
  world.start();
  CHECK(source_of(world, connected(world, {.client = 0})).host() == "198.19.0.10");
  CHECK(source_of(world, connected(world, {.client = 1})).host() == "198.19.0.18");

  // The relay lacks the third client's address.
  CHECK_FALSE(try_connecting(world, {.client = 2}).was_established());
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"),
             ContainsSubstring("source 198.19.0.19; add that address"));
  CHECK(world.logged("backend down").empty());
  CHECK(source_of(world, connected(world, {.client = 3})).host() == back_address);
  CHECK(world.finish() == "");
}

TEST_CASE("a request that comes through another partition than its listener's is rejected") {
  World world(each_seed(), {.clients = 2});
  make_subnet(1, {&world.front, &world.clients[0].port()});
  world.fabric.put_in_partition(front_address, 0x8001);
  // A limited member is in the partition too.
  world.fabric.put_in_partition(client_address(0), 0x0001);
  world.fabric.put_in_partition(client_address(1), 0x8002);
  if (GENERATE(false, true)) world.route().listen = endpoint_of("0.0.0.0", first_route_port);
  world.start();
  connected(world, {.client = 0});
  CHECK_FALSE(try_connecting(world, {.client = 1}).was_established());
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"),
             ContainsSubstring("another port or partition than that of 198.18.0.1"));
  CHECK(world.servers.front().requests_seen() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a client that names another's address is not let in as that one") {
  World world(each_seed(), {.clients = 2});
  if (GENERATE(false, true)) make_subnet(1, {&world.front, &world.clients[0].port()});
  world.route().allow = {config::parse_subnet(client_address(0)),
                         config::parse_subnet("198.18.1.99")};
  world.start();
  connected(world, {.client = 0});
  for (const std::string& claimed : {client_address(0), std::string("198.18.1.99")}) {
    world.clients[0].host().claimed_address = parse_gid(claimed);
    CHECK_FALSE(try_connecting(world, {.client = 1}).was_established());
  }
  CHECK(rejections(world, control::Reason::denied) == 2);
  CHECK(world.servers.front().requests_seen() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("an NFS server sees a privileged port for just the clients that have one") {
  World world(each_seed(), {.clients = 2});
  world.config.routes.clear();
  world.add_route("nfs");
  if (GENERATE(false, true)) world.route().backends.front().source = endpoint_of(back_address);
  world.start();
  CHECK(mount_from_port(world, 1024).port() >= 1024);
  // These two would choose the same port.
  const std::set ports{mount_from_port(world, 807, 0).port(),
                       mount_from_port(world, 800, 1).port()};
  CHECK(ports.size() == 2);
  CHECK(*ports.begin() >= 665);
  CHECK(*ports.rbegin() < 1024);
  CHECK(world.logged("backend down").empty());
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
