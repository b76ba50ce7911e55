#include "loopback.hpp"

namespace ibrelay::kinds::testing {
namespace {

using Phase = control::Relay::Phase;

/// One route to one server.
struct TcpRig : Supervised {
  explicit TcpRig(std::string_view keys = {})
      : routes(route("tcp", front, {server.address}, keys)), engine(start(routes)) {}

  struct Pair {
    Descriptor client;
    Descriptor server;

    void expect_traffic() const {
      say(client, "ping");
      CHECK(hear(server) == "ping");
      say(server, "pong");
      CHECK(hear(client) == "pong");
    }
  };
  Pair open(const Address& from = host(100)) {
    Pair pair{dial(front, SOCK_STREAM, from), server.take()};
    pair.expect_traffic();
    return pair;
  }
  void expect_rejection(Reason reason, const Address& from = host(100)) {
    CHECK(hear(dial(front, SOCK_STREAM, from)) == "<reset>");
    CHECK(engine.first_route().rejections[reason] == 1);
  }
  void close_first_connection() {
    const std::uint64_t id = engine.status().connections.at(0).id;
    CHECK(engine.ask([id](control::Relay& relay) { return relay.close(id); }));
  }

  Server server;
  Address front = free_address(SOCK_STREAM);
  std::string routes;
  Engine& engine;
};

std::string numbered_bytes(std::size_t size) {
  std::string bytes;
  while (bytes.size() < size) bytes += std::to_string(bytes.size()) + ' ';
  return bytes;
}

/// Sends until every buffer on the way is full.
void flood(Engine& engine, const Descriptor& client) {
  const std::string bytes(65536, 'x');
  await([&] {
    while (send(client.get(), bytes.data(), bytes.size(), 0) > 0) continue;
    return !is_ready(client, POLLOUT, 200ms) && engine.first_route().usage.blocked.client == 1;
  });
}

TEST_CASE("a half-closed connection gets its answer, and every byte is counted") {
  // The answer comes later than close_timeout, which is not for this.
  TcpRig rig("close_timeout: 10ms");
  const std::string question = numbered_bytes(20'000'000);
  const std::string answer = numbered_bytes(9'000'000);
  const Descriptor client = dial(rig.front);
  auto heard = std::async(std::launch::async, [&] {
    say(client, question);
    shutdown(client.get(), SHUT_WR);
    return hear_all(client);
  });
  {
    const Descriptor server = rig.server.take();
    CHECK((hear_all(server) == question + "<end>"));
    std::this_thread::sleep_for(100ms);
    say(server, answer);
  }
  CHECK((heard.get() == answer + "<end>"));
  rig.engine.await_closes(Reason::client_disconnected);
  const control::RouteStatus status = rig.engine.first_route();
  CHECK(status.totals.from.client.bytes == question.size());
  CHECK(status.totals.from.server.bytes == answer.size());
  CHECK(status.abnormal_closes == 0);
  CHECK(rig.engine.status().used.open_files == 0);
}

TEST_CASE("a reset crosses as a reset, after what was sent before it") {
  TcpRig rig;
  TcpRig::Pair pair = rig.open();
  say(pair.server, "last words");
  os::reset_on_close(pair.server, true);
  pair.server = {};
  CHECK(hear_all(pair.client) == "last words<reset>");
  rig.engine.await_closes(Reason::server_disconnected);
}

TEST_CASE("a server that does not read holds up only its own connection") {
  TcpRig rig("close_timeout: 600ms");
  const TcpRig::Pair stalled = rig.open();
  flood(rig.engine, stalled.client);
  const TcpRig::Pair other = rig.open();
  rig.close_first_connection();
  rig.engine.await_closes(Reason::close_timeout);
  CHECK(rig.engine.first_route().totals.from.client.discarded == 1);
  CHECK(hear_all(stalled.server).ends_with("x<reset>"));
  other.expect_traffic();
}

TEST_CASE("urgent data ends its connection") {
  TcpRig rig;
  const TcpRig::Pair pair = rig.open();
  REQUIRE(send(pair.client.get(), "!", 1, MSG_OOB) == 1);
  CHECK(hear_all(pair.server) == "<reset>");
  rig.engine.await_closes(Reason::protocol_error);
}

TEST_CASE("TCP clients pass admission") {
  TcpRig rig(
      fmt::format("deny: {}, max_connections: 2, max_connections_per_client: 1", host(99).host()));
  rig.expect_rejection(Reason::denied, host(99));
  const TcpRig::Pair first = rig.open();
  rig.expect_rejection(Reason::max_connections_per_client);
  const TcpRig::Pair second = rig.open(host(101));
  rig.expect_rejection(Reason::max_connections, host(102));
  CHECK_FALSE(is_ready(rig.server.socket, POLLIN, 0ms));
}

TEST_CASE("TCP clients cannot take the open files that the relay needs") {
  Supervised relay;
  relay.limits.open_files = 520;
  Server server;
  const Address front = free_address(SOCK_STREAM);
  Engine& engine = relay.start(route("tcp", front, {server.address}));
  CHECK(engine.first_route().fit.connections == 1);
  CHECK(engine.first_route().fit.limited_by == "nofile");
  const TcpRig::Pair first{dial(front), server.take()};
  CHECK(hear(dial(front)) == "<reset>");
  CHECK(engine.first_route().rejections[Reason::out_of_resources] == 1);
  first.expect_traffic();
}

TEST_CASE("a TCP server sees each client under its source") {
  TcpRig rig(fmt::format("source: [{{clients: {}/30, address: {}/30}}, {}]", host(100).host(),
                         host(200).host(), host(9).host()));
  rig.open(host(102));
  CHECK(rig.server.peer.with_port(0) == host(202));
  CHECK(rig.server.peer.port() >= 1024);
  rig.open(host(104));
  CHECK(rig.server.peer.with_port(0) == host(9));
}

TEST_CASE("a TCP client goes on to the next backend, or is reset if there is none") {
  Supervised relay;
  const Address dead = Server(SOCK_STREAM, host(3)).address;
  Server server;
  const Address front = free_address(SOCK_STREAM);
  Engine& engine = relay.start(route("tcp", front, {dead, server.address}));
  TcpRig::Pair{dial(front), server.take()}.expect_traffic();
  CHECK(engine.first_route().backends.at(0).health == control::Health::down);
  CHECK(engine.first_route().backends.at(1).health == control::Health::up);
  server.socket = {};
  CHECK(hear(dial(front)) == "<reset>");
  CHECK(engine.first_route().rejections[Reason::backend_unreachable] == 1);
}

TEST_CASE("a silent TCP backend is marked down only if it had a fair share of connect_timeout") {
  // The kernel ignores SYNs for a listener whose queue is full.
  const Server silent(SOCK_STREAM, host(3));
  REQUIRE(listen(silent.socket.get(), 0) == 0);
  const Descriptor queued = dial(silent.address);
  await_ready(silent.socket, POLLIN);

  // The backends get equal shares, and a tenth of connect_timeout is the least that is fair.
  const bool is_fair = GENERATE(true, false);
  const std::vector<Server> others(is_fair ? 7 : 11);
  std::vector<Address> backends{silent.address};
  for (const Server& other : others) backends.push_back(other.address);
  Supervised relay;
  const Address front = free_address(SOCK_STREAM);
  Engine& engine = relay.start(route("tcp", front, backends, "connect_timeout: 5s"));
  const Descriptor client = dial(front);
  await([&] { return engine.first_route().accepted == 1; });

  const control::BackendStatus first = engine.first_route().backends.at(0);
  CHECK(first.accepted == 0);
  CHECK(first.health == (is_fair ? control::Health::down : control::Health::unknown));
  CHECK(first.failures == (is_fair ? 1 : 0));
}

TEST_CASE("a drain, a close and a stop end TCP connections in order") {
  TcpRig rig;
  const TcpRig::Pair pair = rig.open();
  Reason reason = Reason::stopped;
  SECTION("drain") {
    reason = Reason::drained;
    rig.engine.ask([](control::Relay& relay) { relay.drains().drain({}, std::nullopt); });
    rig.expect_rejection(Reason::draining);
    pair.expect_traffic();
    rig.engine.ask([](control::Relay& relay) { relay.drains().drain({}, 1ms); });
  }
  SECTION("close") {
    reason = Reason::closed_by_operator;
    rig.close_first_connection();
  }
  SECTION("stop") {
    rig.engine.ask([](control::Relay& relay) { relay.stop(); });
    rig.engine.await_phase(Phase::stopped);
  }
  CHECK(hear(pair.client) == "<end>");
  CHECK(hear(pair.server) == "<end>");
  rig.engine.await_closes(reason);
}

TEST_CASE("a reload moves a TCP route and leaves its connections") {
  TcpRig rig;
  const TcpRig::Pair old = rig.open();
  const Server squatter(SOCK_STREAM, host(1));
  CHECK_THAT(rig.engine.reload(route("tcp", squatter.address, {rig.server.address})),
             ContainsSubstring("stop the other listener (ss -lntup)"));
  rig.open();

  const Address before = std::exchange(rig.front, free_address(SOCK_STREAM));
  rig.server = Server(SOCK_STREAM, host(3));
  CHECK(rig.engine.reload(route("tcp", rig.front, {rig.server.address})).empty());
  rig.open();
  old.expect_traffic();
  await([&] { return os::take_error(dial(before)) == ECONNREFUSED; });
}

TEST_CASE("upgrades refuse no TCP client, and leave connections with their engines") {
  TcpRig rig;
  const TcpRig::Pair old = rig.open();
  std::atomic<bool> done = false;
  std::atomic<int> served = 0;
  auto failures = std::async(std::launch::async, [&] {
    int count = 0;
    for (; !done; ++served) {
      const Descriptor client = dial(rig.front);
      say(rig.server.take(), "hello");
      if (hear_all(client) != "hello<end>") ++count;
    }
    return count;
  });
  for (int upgrades = 0; upgrades < 5; ++upgrades) {
    Engine& next = rig.launch(rig.routes);
    next.await_phase(Phase::running);
    const int before = served;
    await([&] { return served > before + 5; });
    // An engine that may yet fail to start has no client to take with it.
    CHECK(next.first_route().accepted == 0);
    rig.promote();
    await([&] { return next.first_route().accepted > 5; });
  }
  done = true;
  CHECK(failures.get() == 0);
  old.expect_traffic();
  std::next(rig.engines.begin())->await_phase(Phase::stopped);
}

TEST_CASE("TCP clients wait for the engine that replaces a dead one") {
  TcpRig rig;
  const TcpRig::Pair victim = rig.open();
  rig.engines.clear();
  CHECK(hear(victim.client) == "<reset>");
  Descriptor client = dial(rig.front);
  rig.start(rig.routes);
  TcpRig::Pair{std::move(client), rig.server.take()}.expect_traffic();
}

}  // namespace
}  // namespace ibrelay::kinds::testing
