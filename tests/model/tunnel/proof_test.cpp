// How a host proves that it controls the QP which it offers.

#include "tunnel/test_qp.hpp"
#include "tunnel/world/rogue.hpp"

namespace ibrelay::model {
namespace {

/// A rogue's offer of the server's QP to the client's, with the PSN that both use.
wire::Offer claim_on(const Couple& couple, const Rogue& rogue) {
  wire::Offer claim = rogue.offer_to(
      {couple.near.library.links.open().front()->info().name, couple.client.qp->qp_num});
  claim.qp_number = couple.server.qp->qp_num;
  return claim;
}

}  // namespace

TEST_CASE("an offer of another's QP is never joined, and the true pair meets in any order") {
  enum class Step : std::uint8_t { rogue, client, server };
  enum class Conduct : std::uint8_t { tries_to_read, guesses, withdraws };
  using enum Step;
  const auto steps = GENERATE(std::array{rogue, client, server}, std::array{rogue, server, client},
                              std::array{client, rogue, server}, std::array{server, rogue, client});
  const Conduct conduct = GENERATE(Conduct::tries_to_read, Conduct::guesses, Conduct::withdraws);
  const bool shares_host = GENERATE(true, false);
  TunnelWorld world(some_seeds(), GENERATE(LinkLayers{false, false}, LinkLayers{true, true}));
  world.start();
  {
    Couple couple(world);
    Rogue neighbour(world, world.servers[shares_host ? 0 : 1]);
    for (const Step step : steps) {
      if (step == rogue) neighbour.send(claim_on(couple, neighbour));
      if (step == client) couple.client.connect_to(couple.server);
      if (step == server) couple.server.connect_to(couple.client);
      world.run_for(10ms);
      neighbour.poll();
      if (neighbour.received<wire::Challenge>() == nullptr) continue;
      if (conduct == Conduct::guesses) neighbour.send(wire::ChallengeResponse{.id = 1});
      if (conduct == Conduct::withdraws) neighbour.send(wire::CloseQp{1});
      world.run_for(10ms);
    }
    couple.client.memory[0] = 42;
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 1, couple.server) == 0);
    const std::optional<ibv_wc> completion = couple.client.completion_within(4s);
    CHECK((completion && completion->status == IBV_WC_SUCCESS));
    CHECK(couple.server.memory[0] == 42);
    REQUIRE(couple.server.post(IBV_WR_RDMA_READ, 50000, couple.client) == 0);
    CHECK(couple.server.outcome() == Outcome(1, IBV_WC_SUCCESS));

    neighbour.poll();
    CHECK(neighbour.received<wire::Established>() == nullptr);
    const bool was_challenged = shares_host && steps.front() != server;
    CHECK((neighbour.received<wire::Challenge>() != nullptr) == was_challenged);
    if (was_challenged && conduct == Conduct::guesses) {
      CHECK_THAT(neighbour.link().failure(), ContainsSubstring("does not control"));
    }
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a QP whose only peer is an impostor fails as if it had none") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    Rogue neighbour(world, world.servers[0]);
    couple.client.connect_to(couple.server);
    world.run_for(10ms);
    neighbour.send(claim_on(couple, neighbour));
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 1, couple.server) == 0);
    CHECK(couple.client.outcome() == Outcome(1, IBV_WC_RETRY_EXC_ERR));
    CHECK(world.status().routes[0].totals.from.client.received == 0);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a host that controls its QP is joined, whatever software it runs") {
  TunnelWorld world(some_seeds());
  world.start();
  std::array rogues{Rogue(world, world.clients[0]), Rogue(world, world.servers[0])};
  rogues[0].send(rogues[0].offer_to(rogues[1].name()));
  rogues[1].send(rogues[1].offer_to(rogues[0].name()));
  for (int turn = 0; turn < 6; ++turn) {
    world.run_for(5ms);
    for (Rogue& rogue : rogues) rogue.poll();
  }
  for (const Rogue& rogue : rogues) CHECK(rogue.received<wire::Established>() != nullptr);
}

TEST_CASE("an offer expires, and a program that still runs renews it") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  Rogue neighbour(world, world.servers[0]);
  neighbour.send(claim_on(couple, neighbour));
  couple.server.connect_to(couple.client);
  world.run_for(9s);
  neighbour.poll();
  CHECK(neighbour.received<wire::OfferRejected>() == nullptr);
  world.run_for(3s);
  neighbour.poll();
  CHECK(neighbour.received<wire::OfferRejected>() != nullptr);

  world.run_for(100s);
  couple.client.connect_to(couple.server);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 1, couple.server) == 0);
  const std::optional<ibv_wc> completion = couple.client.completion_within(20ms);
  CHECK((completion && completion->status == IBV_WC_SUCCESS));
}

TEST_CASE("a proof takes no room in a program's CQ, though its QP signals every request") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    TestQp client(couple.near, {.completions = TestQp::depth, .signals_all = true});
    client.connect_to(couple.server);
    for (std::uint32_t count = 0; count < TestQp::depth; ++count) {
      REQUIRE(client.post(IBV_WR_RDMA_WRITE, 8, couple.server, 0) == 0);
    }
    couple.server.connect_to(client);
    world.run_for(1s);
    for (std::uint32_t number = 1; number <= TestQp::depth; ++number) {
      CHECK(client.outcome() == Outcome(number, IBV_WC_SUCCESS));
    }
    CHECK_FALSE(client.completion_within(1s));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("completions that lie before a proof's stay in order for their program") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  TestQp second(couple.near, {.signals_all = true, .shared_cq = couple.client.cq});
  TestQp seconds_peer(couple.far);
  couple.open();
  for (int count = 0; count < 3; ++count)
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  world.run_for(1s);
  second.connect_to(seconds_peer);
  seconds_peer.connect_to(second);
  REQUIRE(second.post(IBV_WR_RDMA_WRITE, 8, seconds_peer) == 0);
  world.run_for(1s);
  for (const std::uint64_t number : {2U, 3U, 4U, 1U}) {
    CHECK(couple.client.outcome() == Outcome(number, IBV_WC_SUCCESS));
  }
  CHECK_FALSE(couple.client.completion_within(1s));
}

TEST_CASE("a QP that was made with no send queue can be a target") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  TestQp target(couple.far, {.sends = 0});
  couple.client.connect_to(target);
  target.connect_to(couple.client);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, target) == 0);
  CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));
}

TEST_CASE("a QP may fail or go at any moment of its proof") {
  const bool fails = GENERATE(true, false);
  const bool signals_all = GENERATE(true, false);
  for (Duration delay{}; delay < 1ms; delay += 20us) {
    TunnelWorld world;
    world.fabric.timing().acknowledgement = 100us;
    world.start();
    {
      Couple couple(world);
      TestQp client(couple.near, {.signals_all = signals_all});
      client.connect_to(couple.server);
      couple.server.connect_to(client);
      world.run_for(delay);
      if (fails) {
        REQUIRE(client.enter(IBV_QPS_ERR) == 0);
        CHECK_FALSE(client.completion_within(1s));
      }
    }
    CHECK(world.finish() == "");
  }
}

}  // namespace ibrelay::model
