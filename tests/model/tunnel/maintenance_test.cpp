// What drains, reloads and relays that are down do to a job, and what status shows of it.

#include "config/addresses.hpp"
#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

std::uint64_t pairs_on(const TunnelWorld& world, std::string_view route) {
  std::uint64_t ends = 0;
  for (const control::ProcessStatus& process : world.status().processes) {
    if (process.route == route) ends += process.traffic.pairs;
  }
  return ends / 2;
}

}  // namespace

TEST_CASE("a reload leaves pairs alone, and new QPs wait for new links") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    couple.open();
    world.tunnel().staging_size *= 2;
    REQUIRE(world.reload().error == "");
    world.run_for(3s);
    TestQp second(couple.near);
    TestQp seconds_peer(couple.far);
    CHECK(connect_and_write(second, seconds_peer) == IBV_WC_SUCCESS);
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
    CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
    REQUIRE(couple.client.enter(IBV_QPS_RESET) == 0);
    // The new links, the second pair and its companions are left.
    CHECK(world.eventually([&] { return world.sessions() == 5; }, 3s));
  }
  CHECK(world.finish() == "");
  CHECK(world.logged("connection closed abnormally").empty());
}

TEST_CASE("a drain turns away new processes, and serves the linked ones until they end") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    TestQp datagrams(couple.near, IBV_QPT_UD);
    TestQp their_peer(couple.far, IBV_QPT_UD);
    const auto target =
        GENERATE(control::DrainTarget(), control::DrainTarget{"tunnel"},
                 control::DrainTarget{.clients = config::parse_subnet("198.18.0.0/15")});
    world.relay().drains().drain(target, std::nullopt);
    world.run_for(5s);
    // An upgrade replaces the links in the same way.
    if (GENERATE(false, true)) {
      world.tunnel().staging_size *= 2;
      REQUIRE(world.reload().error == "");
    }
    world.run_for(100s);

    couple.open();
    CHECK(delivers_datagram(datagrams, their_peer));
    CHECK(couple.near.warnings() == "");
    const Program late(world, world.clients[0]);
    CHECK_THAT(late.warnings(), ContainsSubstring("it is draining"));
    const auto processes = world.status().processes;
    CHECK(std::ranges::count(processes, "draining", &control::ProcessStatus::state) == 2);
    CHECK(processes.size() == 2);
  }
  CHECK(world.eventually([&] { return world.sessions() == 0; }, 5s));
  CHECK(world.finish() == "");
  CHECK(world.logged("connection closed abnormally").empty());
}

TEST_CASE("a drain's deadline closes links for good") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  world.relay().drains().drain({}, 2s);
  world.run_for(20s);
  CHECK(world.sessions() == 0);
}

TEST_CASE("new pairs avoid a relay that is draining, which lets go of a job that has another") {
  TunnelWorld world(some_seeds());
  world.add_second_relay();
  world.start();
  Couple couple(world, world.described_settings());
  couple.open();
  const std::string drained = pairs_on(world, "tunnel") == 1 ? "tunnel" : "second";
  world.relay().drains().drain({drained}, std::nullopt);
  world.run_for(2s);
  std::deque<TestQp> qps;
  for (int count = 0; count < 6; ++count) {
    TestQp& one = qps.emplace_back(couple.near);
    REQUIRE(connect_and_write(one, qps.emplace_back(couple.far)) == IBV_WC_SUCCESS);
  }
  CHECK(pairs_on(world, drained) == 1);
  REQUIRE(couple.client.enter(IBV_QPS_RESET) == 0);
  CHECK(world.eventually([&] { return world.relay().drains().remaining({drained}) == 0; }, 5s));
  CHECK(couple.near.warnings() == "");
}

TEST_CASE("a relay that is draining still pairs a QP whose peer has no other") {
  TunnelWorld world(some_seeds());
  world.add_second_relay();
  world.start();
  const bool client_has_both = GENERATE(true, false);
  Machine& both = client_has_both ? world.clients[0] : world.servers[0];
  Program flexible(world, both, world.described_settings());
  Program dependent(world, client_has_both ? world.servers[0] : world.clients[0]);
  world.relay().drains().drain({"tunnel"}, std::nullopt);
  world.run_for(10s);
  TestQp one(flexible);
  TestQp other(dependent);
  const Time began = world.fabric.now();
  CHECK(connect_and_write(one, other) == IBV_WC_SUCCESS);
  CHECK(world.fabric.now() - began < 1s);
  CHECK(flexible.warnings() + dependent.warnings() == "");
}

TEST_CASE("near peers meet while every relay is down, and far ones once a relay is back") {
  const LinkLayers layers = each_pair_of_link_layers();
  const bool has_file = GENERATE(true, false);
  TunnelWorld world(some_seeds(), layers);
  world.start();
  for (Port* port : {&world.front, &world.back}) world.fabric.set_cut(*port, true);
  const auto settings = [&](const Machine& machine) {
    return has_file ? world.described_settings() : world.settings_for(machine);
  };
  Program one(world, world.servers[0], settings(world.servers[0]));
  if (layers.back_is_infiniband && !has_file) {
    CHECK(one.context == nullptr);
    CHECK_THAT(one.warnings(), ContainsSubstring("hosts.yaml"));
    return;
  }
  CHECK_THAT(one.warnings(), ContainsSubstring("until a relay answers"));
  Program other(world, world.servers[1], settings(world.servers[1]));
  TestQp qp(one);
  TestQp neighbour(other);
  TestQp datagrams(one, IBV_QPT_UD);
  CHECK(connect_and_write(qp, neighbour) == IBV_WC_SUCCESS);

  for (Port* port : {&world.front, &world.back}) world.fabric.set_cut(*port, false);
  world.run_for(20s);
  if (layers.front_is_infiniband && !has_file) {
    CHECK_THAT(one.library.links.explain_failures(nullptr),
               ContainsSubstring("start the program again"));
    return;
  }
  Program far(world, world.clients[0], settings(world.clients[0]));
  TestQp second(one);
  TestQp far_qp(far);
  TestQp far_datagrams(far, IBV_QPT_UD);
  CHECK(connect_and_write(second, far_qp) == IBV_WC_SUCCESS);
  CHECK(delivers_datagram(far_datagrams, datagrams));
}

TEST_CASE("status and a verbose process count each process's own bytes, under short ids") {
  TunnelWorld world(some_seeds());
  world.supervised = GENERATE(false, true);
  world.start();
  host::Settings settings = world.described_settings();
  settings.is_verbose = true;
  settings.name = {.job = "4711", .host = "node\n1", .program = "solver", .pid = 99};
  Couple couple(world, settings);
  couple.near.library.report_at_exit();
  CHECK(couple.near.warnings() == "nothing went through the tunnel\n");
  couple.open();
  REQUIRE(couple.client.post(IBV_WR_RDMA_READ, 50000, couple.server) == 0);
  REQUIRE(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));

  const control::Status status = world.status();
  const control::ProcessStatus& near = status.processes.at(0);
  CHECK(std::tie(near.job, near.host, near.program, near.pid) ==
        std::tuple("4711", "node?1", "solver", 99));
  CHECK((near.traffic.pairs == 1 && near.traffic.bytes_in == 8 && near.traffic.bytes_out == 50000));
  CHECK(status.processes.at(1).traffic.bytes_in == 50000);
  CHECK(status.connections.at(2).id == 3);

  // The counts outlast both the pair and the link.
  REQUIRE(couple.client.enter(IBV_QPS_RESET) == 0);
  world.tunnel().staging_size *= 2;
  REQUIRE(world.reload().error == "");
  world.run_for(5s);
  couple.near.library.report_at_exit();
  CHECK_THAT(couple.near.warnings(),
             ContainsSubstring("1 QPs, 0 datagram flows, 8 bytes sent, 50000 bytes received\n"));
}

}  // namespace ibrelay::model
