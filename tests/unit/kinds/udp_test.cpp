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

TEST_CASE("one-shot UDP clients leave a TCP route its part of the open files") {
  Supervised relay;
  constexpr unsigned files_for_clients = 48;
  relay.limits.open_files = 512 + 2 + files_for_clients;
  Server udp(SOCK_DGRAM);
  Server tcp;
  const Address udp_front = free_address(SOCK_DGRAM);
  const Address tcp_front = free_address(SOCK_STREAM);
  Engine& engine =
      relay.start(route("udp", udp_front, {udp.address}) + route("tcp", tcp_front, {tcp.address}));
  for (unsigned client = 1; client <= files_for_clients; ++client) {
    say(dial(udp_front, SOCK_DGRAM, host(100 + client)), "once");
    await([&] {
      control::RouteStatus flows = engine.first_route();
      return flows.accepted + flows.rejections[Reason::out_of_resources] == client;
    });
  }
  CHECK(engine.first_route().accepted == files_for_clients * 3 / 4);
  CHECK(engine.first_route().fit.connections == files_for_clients * 3 / 4);
  const Descriptor client = dial(tcp_front);
  say(client, "still served");
  CHECK(hear(tcp.take()) == "still served");
}

TEST_CASE("a socket route whose only backend is down is unready until it finds that it is back") {
  const int type = GENERATE(SOCK_STREAM, SOCK_DGRAM);
  Supervised relay;
  const Address back = Server(type).address;
  const Address front = free_address(type);
  Engine& engine = relay.start(route(type == SOCK_STREAM ? "tcp" : "udp", front, {back}));
  const auto not_ready_reason = [&] {
    return engine.ask(
        [](control::Relay& each) { return each.search_for_backends(), each.not_ready_reason(); });
  };
  const Descriptor client = dial(front, type);
  if (type == SOCK_DGRAM) say(client, "lost");
  await([&] { return !not_ready_reason().empty(); });
  CHECK_THAT(not_ready_reason(), ContainsSubstring("is down: Connection refused"));
  const Descriptor server = os::listening_socket(back, type);
  await([&] { return not_ready_reason().empty(); });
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
