#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

struct UdpRig : Supervised {
  explicit UdpRig(std::string_view keys = {})
      : routes(route("udp", front, {server.address}, keys)), engine(start(routes)) {}

  /// Returns the address under which the server sees the client.
  Address expect_traffic(const Descriptor& client) {
    say(client, "ping");
    CHECK(server.receive() == "ping");
    server.reply(server.peer, "pong");
    CHECK(hear(client) == "pong");
    return server.peer;
  }

  Server server{SOCK_DGRAM};
  Address front = free_address(SOCK_DGRAM);
  std::string routes;
  Engine& engine;
};

TEST_CASE("each UDP client has a flow, whose datagrams stay whole and in order") {
  UdpRig rig;
  const Descriptor one = dial(rig.front, SOCK_DGRAM);
  const std::vector<std::string> burst{"first", "", std::string(65507, 'x')};
  for (const std::string& datagram : burst) say(one, datagram);
  for (const std::string& datagram : burst) CHECK((rig.server.receive() == datagram));
  const Address seen = rig.server.peer;
  CHECK(rig.expect_traffic(dial(rig.front, SOCK_DGRAM)) != seen);
  CHECK(rig.expect_traffic(one) == seen);

  const control::RouteStatus status = rig.engine.first_route();
  CHECK(status.connections == 2);
  CHECK(status.totals.from.client.received == 5);
  CHECK(status.totals.from.server.bytes == 8);
  await([&] { return rig.engine.first_route().backends.at(0).health == control::Health::up; });
}

TEST_CASE("UDP flows are bounded, and expire") {
  UdpRig rig("max_connections: 1, idle_timeout: 2s");
  rig.expect_traffic(dial(rig.front, SOCK_DGRAM));
  const Descriptor late = dial(rig.front, SOCK_DGRAM);
  say(late, "refused");
  await([&] { return rig.engine.first_route().rejections[Reason::max_connections] == 1; });
  rig.engine.await_closes(Reason::idle);
  rig.expect_traffic(late);
}

TEST_CASE("a denied UDP client reaches no server") {
  UdpRig rig("deny: " + host(99).host());
  say(dial(rig.front, SOCK_DGRAM, host(99)), "denied");
  await([&] { return rig.engine.first_route().rejections[Reason::denied] == 1; });
  rig.expect_traffic(dial(rig.front, SOCK_DGRAM));
}

TEST_CASE("a UDP client's retry goes to the next backend") {
  Supervised relay;
  const Address dead = Server(SOCK_DGRAM, host(3)).address;
  Server server(SOCK_DGRAM);
  const Address front = free_address(SOCK_DGRAM);
  Engine& engine = relay.start(route("udp", front, {dead, server.address}));
  const Descriptor client = dial(front, SOCK_DGRAM);
  say(client, "lost");
  engine.await_closes(Reason::server_disconnected);
  CHECK(engine.first_route().backends.at(0).health == control::Health::down);
  say(client, "again");
  CHECK(server.receive() == "again");
}

TEST_CASE("a UDP flow ends with its listener, whose port is then free") {
  UdpRig rig;
  const Descriptor client = dial(rig.front, SOCK_DGRAM);
  rig.expect_traffic(client);
  CHECK(rig.engine.reload(route("udp", free_address(SOCK_DGRAM), {rig.server.address})).empty());
  CHECK(rig.engine.reload(rig.routes).empty());
  rig.engine.await_closes(Reason::stopped);
  rig.expect_traffic(client);
}

TEST_CASE("after an upgrade, the old engine carries a UDP reply that was under way") {
  UdpRig rig;
  const Descriptor client = dial(rig.front, SOCK_DGRAM);
  const Address old_flow = rig.expect_traffic(client);
  Engine& next = rig.start(rig.routes);
  rig.engine.await_phase(control::Relay::Phase::retiring);
  rig.server.reply(old_flow, "late");
  CHECK(hear(client) == "late");
  rig.engine.await_phase(control::Relay::Phase::stopped);
  rig.expect_traffic(client);
  CHECK(next.first_route().accepted == 1);
}

}  // namespace
}  // namespace ibrelay::kinds::testing
