// Who may reach what through a tunnel, and how it is run.

#include "config/addresses.hpp"
#include "tunnel/test_qp.hpp"
#include "tunnel/world/rogue.hpp"

namespace ibrelay::model {

TEST_CASE("a host is refused, and told why") {
  TunnelWorld world;
  wire::Key key = key_of('a');
  std::string reason;
  SECTION("outside allow") {
    world.route().deny = {config::parse_subnet(client_address(0))};
    reason = client_address(0) + " is denied; on the relay, add it to allow";
  }
  SECTION("with another key") {
    key = key_of('b');
    reason = "not among the route's key_file";
  }
  SECTION("under another host's address") {
    world.clients[0].host().claimed_address = parse_gid(client_address(7));
    reason = "but came from " + client_address(0);
  }
  SECTION("with a LID beyond its fabric's half") {
    for (Port* port : {&world.front, &world.clients[0].port()}) port->subnet = 1;
    world.front.lid = 1;
    world.clients[0].port().lid = wire::lids_per_fabric;
    reason = "too high";
  }
  world.start();
  {
    const Program program(world, world.clients[0], key);
    CHECK(program.context == nullptr);
    CHECK_THAT(program.warnings(), ContainsSubstring(reason));
  }
  CHECK(world.finish() == "");
  CHECK(world.logged("connection rejected").front().field("reason") == "denied");
}

TEST_CASE("a proof that is passed on from another connection is refused") {
  TunnelWorld world(some_seeds());
  // A messages route forwards the private data and every message, as an impostor would.
  world.dialled_port = 7480;
  config::Route forwarder =
      config::route_of("messages", endpoint_of(front_address, world.dialled_port));
  forwarder.name = "forwarder";
  forwarder.backends = {
      {.name = "tunnel", .endpoint = endpoint_of(back_address, wire::default_port)}};
  world.config.routes.push_back(forwarder);
  world.start();
  const Program program(world, world.clients[0]);
  CHECK(program.context == nullptr);
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"),
             ContainsSubstring("something stands between host and relay"));
}

TEST_CASE("each link counts an open file") {
  TunnelWorld world;
  world.start();
  const std::uint64_t before = world.status().used.open_files;
  const Couple couple(world);
  CHECK(world.status().used.open_files == before + 2);
}

TEST_CASE("a host of another version is told which side to upgrade") {
  TunnelWorld world;
  world.start();
  const std::uint32_t version = GENERATE(wire::version - 1, wire::version + 1);
  const wire::Hello hello{.version = version};
  const auto bytes = wire::bytes_of(hello);
  const Conversation& talk = world.converse({.manners = {.greeting = {bytes.begin(), bytes.end()}}},
                                            {}, {.port = wire::default_port});
  REQUIRE(world.run_until([&] { return talk.client->has_ended(); }));
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"),
             ContainsSubstring(version < wire::version ? "upgrade ibrelay on the host"
                                                       : "upgrade ibrelay on the relay"));
}

TEST_CASE("QPs are joined only within a job, and only if each names the other and its PSN") {
  enum class Flaw : std::uint8_t { none, other_job, one_sided, wrong_psn };
  const Flaw flaw = GENERATE(Flaw::none, Flaw::other_job, Flaw::one_sided, Flaw::wrong_psn);
  TunnelWorld world;
  world.tunnel().keys = {{"a", key_of('a')}, {"b", key_of('b')}};
  world.start();
  Program near(world, world.clients[0], key_of('a'));
  Program far(world, world.servers[0], key_of(flaw == Flaw::other_job ? 'b' : 'a'));
  TestQp client(near);
  const TestQp bystander(near);
  TestQp server(far);
  client.connect_to(server, flaw == Flaw::wrong_psn ? 1 : 0);
  server.connect_to(flaw == Flaw::one_sided ? bystander : client);
  client.memory[0] = 42;
  REQUIRE(client.post(IBV_WR_RDMA_WRITE, 1, server) == 0);
  CHECK(client.next().status == (flaw == Flaw::none ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
  CHECK(server.memory[0] == (flaw == Flaw::none ? 42 : 0));
}

TEST_CASE("the relay accepts any key that is derived from its own, and keeps those jobs apart") {
  TunnelWorld world;
  world.start();
  const std::string far_job = GENERATE("17", "18", "");
  Program near(world, world.clients[0], key_of('a').for_job("17"));
  Program far(world, world.servers[0],
              far_job.empty() ? key_of('a') : key_of('a').for_job(far_job));
  TestQp client(near);
  TestQp server(far);
  CHECK(connect_and_write(client, server) ==
        (far_job == "17" ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
  CHECK(world.status().processes.at(0).job == "17");
  CHECK(world.status().processes.at(1).job == (far_job.empty() ? "a" : far_job));
  const Program stranger(world, world.clients[0], key_of('b').for_job("17"));
  CHECK_THAT(stranger.warnings(), ContainsSubstring("not among the route's key_file"));
  CHECK(stranger.context == nullptr);
}

TEST_CASE("a malformed offer costs its host the link") {
  TunnelWorld world;
  world.start();
  Rogue rogue(world, world.clients[0]);
  wire::Offer offer = rogue.offer_to({});
  offer.depth = 0;
  rogue.send(offer);
  world.run_for(10ms);
  rogue.poll();
  CHECK_THAT(rogue.link().failure(), ContainsSubstring("malformed offer"));
}

TEST_CASE("rogues cost only their own connections") {
  TunnelWorld world(GENERATE(range<std::uint64_t>(1, 101)));
  world.start();
  {
    Couple couple(world);
    couple.open();
    std::vector<std::uint8_t> script(200);
    std::ranges::generate(script, [&] { return world.fabric.random().next(); });
    play_rogues(world, script);
    REQUIRE(couple.client.post(IBV_WR_RDMA_READ, 50000, couple.server) == 0);
    CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("QPs over a limit wait for room, and say why if none comes") {
  TunnelWorld world(some_seeds());
  // Two links and one pair.
  world.route().max_connections = 3;
  world.start();
  Couple couple(world);
  couple.open();
  TestQp second(couple.near);
  TestQp seconds_peer(couple.far);
  second.connect_to(seconds_peer);
  seconds_peer.connect_to(second);
  REQUIRE(second.post(IBV_WR_RDMA_WRITE, 8, seconds_peer) == 0);
  CHECK_FALSE(second.completion_within(5s));
  if (GENERATE(true, false)) {
    REQUIRE(couple.client.enter(IBV_QPS_RESET) == 0);
    CHECK(second.outcome() == Outcome(1, IBV_WC_SUCCESS));
  } else {
    CHECK(second.outcome() == Outcome(1, IBV_WC_RETRY_EXC_ERR));
    CHECK_THAT(couple.near.warnings(), ContainsSubstring("max_connections"));
  }
}

TEST_CASE("a link that is cut short while it closes keeps the reason for which it was closing") {
  TunnelWorld world(some_seeds());
  world.config.stop_timeout = 20ms;
  world.start();
  const Rogue host(world, world.clients[0]);
  // The link waits for its last message to be acknowledged.
  world.fabric.set_cut(world.front, true);
  world.relay().stop();
  world.run_for(1s);
  CHECK(world.logged("connection closed abnormally").empty());
  REQUIRE(world.logged("connection closed").size() == 1);
  CHECK(world.logged("connection closed")[0].field("reason") == "stopped");
}

}  // namespace ibrelay::model
