// QPs that share a CQ, and so a companion with its slots and its staging.

#include <list>

#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

/// Connected QPs. Those of the near program all complete on one CQ.
struct Siblings {
  struct Pair {
    Pair(Couple& couple, ibv_cq* cq, std::uint32_t depth)
        : client(couple.near, {.sends = depth, .shared_cq = cq}), server(couple.far) {
      client.connect_to(server);
      server.connect_to(client);
    }
    TestQp client;
    TestQp server;
  };

  Siblings(TunnelWorld& world, std::size_t count, std::uint32_t depth = TestQp::depth)
      : couple(world), owner(couple.near, {.completions = 4096}) {
    while (pairs.size() != count) pairs.emplace_back(couple, owner.cq, depth);
    world.run_for(100ms);
  }

  Couple couple;
  TestQp owner;
  std::list<Pair> pairs;
};

void fill(TunnelWorld& world, TestQp& qp) {
  std::ranges::generate(qp.memory, [&] { return world.fabric.random().next(); });
}

}  // namespace

TEST_CASE("a further pair on the same CQs takes two QPs at the relay, and no buffers") {
  TunnelWorld world;
  world.route().window = 128;
  world.start();
  Couple couple(world);
  couple.open();
  std::list<TestQp> qps;
  const auto add_pair = [&] {
    TestQp& client = qps.emplace_back(couple.near, TestQp::Queues{.shared_cq = couple.client.cq});
    TestQp& server = qps.emplace_back(couple.far, TestQp::Queues{.shared_cq = couple.server.cq});
    client.connect_to(server);
    server.connect_to(client);
    REQUIRE(client.post(IBV_WR_RDMA_WRITE, 8, server) == 0);
    REQUIRE(couple.client.next().status == IBV_WC_SUCCESS);
    world.run_for(10ms);
  };
  // Each of the two workers gets its companions.
  for (int count = 0; count < 3; ++count) add_pair();
  const std::uint64_t memory = world.status().used.memory;
  const std::uint64_t registered = world.host.peak_registered_bytes;
  const std::size_t sessions = world.sessions();
  for (int count = 0; count < 10; ++count) add_pair();
  CHECK(world.sessions() == sessions + 10);
  CHECK(world.host.peak_registered_bytes == registered);
  CHECK(world.status().used.memory - memory <= 10UL * 32768);
}

TEST_CASE("a process's later pairs have short queues at the relay, and still carry a full one") {
  TunnelWorld world(some_seeds());
  world.route().window = 128;
  world.start();
  Siblings siblings(world, 21, 128);
  const auto has_short_window = [](const control::ConnectionStatus& each) {
    return each.usage.credits.client.window == 16;
  };
  CHECK(std::ranges::count_if(world.status().connections, has_short_window) == 21 - 16);

  Siblings::Pair& last = siblings.pairs.back();
  fill(world, last.client);
  for (std::uint32_t count = 1; count <= 128; ++count) {
    REQUIRE(last.client.post(IBV_WR_RDMA_WRITE, 8 * count, last.server) == 0);
  }
  for (int count = 0; count < 128; ++count) CHECK(siblings.owner.next().status == IBV_WC_SUCCESS);
  CHECK(std::equal(&last.client.memory[0], &last.client.memory[1024], &last.server.memory[0]));
}

TEST_CASE("a CQ cannot be destroyed until its last QP has been") {
  TunnelWorld world;
  world.start();
  Couple couple(world);
  ibv_cq* const cq = ibv_create_cq(couple.near.context, 64, nullptr, nullptr, 0);
  std::list<Siblings::Pair> pairs;
  while (pairs.size() != 2) pairs.emplace_back(couple, cq, TestQp::depth);
  world.run_for(100ms);
  for (; !pairs.empty(); pairs.pop_back()) CHECK(couple.near.destroy_cq(cq) == EBUSY);
  CHECK(couple.near.destroy_cq(cq) == 0);
}

TEST_CASE("a payload of 8 KiB goes with its descriptor, and a longer one is pulled") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  const auto [size, pulled] = GENERATE(std::pair(8192U, 0U), std::pair(9000U, 9000U));
  fill(world, couple.client);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, size, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
  CHECK(
      std::equal(&couple.client.memory[0], &couple.client.memory[size], &couple.server.memory[0]));
  CHECK(world.status().routes[0].totals.pulled_bytes == pulled);
}

TEST_CASE("stalled QPs that hold all of a companion's memory block no other") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Siblings siblings(world, 24, 64);
    const std::uint32_t size = GENERATE(8U, 4000U, 9000U);
    const auto stalled_end = std::prev(siblings.pairs.end(), 4);
    for (auto pair = siblings.pairs.begin(); pair != stalled_end; ++pair) {
      for (int count = 0; count < 16; ++count) {
        REQUIRE(pair->client.post(IBV_WR_SEND, size, pair->server) == 0);
      }
    }
    world.run_for(5ms);
    for (auto pair = stalled_end; pair != siblings.pairs.end(); ++pair) {
      fill(world, pair->client);
      for (int count = 1; count <= 40; ++count) {
        REQUIRE(pair->client.post(IBV_WR_RDMA_WRITE, count == 40 ? 60000 : 8, pair->server,
                                  count == 40 ? unsigned{IBV_SEND_SIGNALED} : 0U) == 0);
      }
      const std::optional<ibv_wc> done = siblings.owner.completion_within(200ms);
      REQUIRE((done && done->status == IBV_WC_SUCCESS && done->qp_num == pair->client.qp->qp_num));
      CHECK(pair->client.memory[59999] == pair->server.memory[59999]);
    }

    // The stalled ones have lost nothing, and every lease comes back.
    world.run_for(5s);
    for (auto pair = siblings.pairs.begin(); pair != stalled_end; ++pair) {
      for (std::uint64_t number = 1; number <= 16; ++number) {
        pair->server.post_receive(0, size);
        REQUIRE(pair->server.next().byte_len == size);
        REQUIRE(siblings.owner.outcome() == Outcome(number, IBV_WC_SUCCESS));
      }
    }
    CHECK(world.eventually([&] { return world.status().routes[0].memory_borrowed == 0; }, 5s));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a burst that overfills the companion is performed though the program never polls") {
  constexpr std::uint32_t depth = 600;
  TunnelWorld world(some_seeds());
  world.start();
  {
    Siblings siblings(world, 6, depth);
    for (Siblings::Pair& pair : siblings.pairs) {
      for (std::uint32_t count = 0; count < depth; ++count) {
        REQUIRE(pair.client.post(IBV_WR_RDMA_WRITE, 8, pair.server) == 0);
      }
    }
    world.run_for(40ms);
    CHECK(world.status().routes[0].totals.from.client.confirmed == 6UL * depth);
    std::map<std::uint32_t, std::uint64_t> last;
    for (std::uint32_t count = 0; count < 6 * depth; ++count) {
      const ibv_wc completion = siblings.owner.next();
      REQUIRE(
          (completion.status == IBV_WC_SUCCESS && completion.wr_id == ++last[completion.qp_num]));
    }
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a QP may fail or go at any moment of a transfer, at no cost to its siblings") {
  enum class End : std::uint8_t { destroyed, failed, refused_by_peer };
  const End end = GENERATE(End::destroyed, End::failed, End::refused_by_peer);
  TunnelWorld world(some_seeds());
  world.start();
  {
    Siblings siblings(world, 4);
    for (Duration delay{}; delay < 200us; delay += 10us) {
      for (Siblings::Pair& pair : siblings.pairs) {
        REQUIRE(pair.client.post(IBV_WR_RDMA_WRITE, 30000, pair.server) == 0);
      }
      {
        Siblings::Pair doomed(siblings.couple, siblings.owner.cq, TestQp::depth);
        world.run_for(2ms);
        if (end == End::refused_by_peer) {
          REQUIRE(doomed.client.post({.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {8, 1}}}, 8) ==
                  0);
        }
        for (const std::uint32_t size : {60000U, 4000U, 8U, 60000U}) {
          REQUIRE(doomed.client.post(IBV_WR_RDMA_WRITE, size, doomed.server) == 0);
        }
        world.run_for(delay);
        if (end == End::failed) REQUIRE(doomed.client.enter(IBV_QPS_ERR) == 0);
      }
      for (std::size_t count = 0; count < siblings.pairs.size(); ++count) {
        REQUIRE(siblings.owner.next().status == IBV_WC_SUCCESS);
      }
      REQUIRE_FALSE(siblings.owner.completion_within(1ms));
    }
    CHECK(siblings.couple.near.warnings() == "");
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a QP and its memory go at once, whether or not their peer has gone first") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  const Duration peers_lead = GENERATE(0us, 20us, 100us, 300us, 1000000us);
  std::optional<TestQp> client(std::in_place, couple.near);
  client->connect_to(couple.server);
  couple.server.connect_to(*client);
  REQUIRE(client->post(IBV_WR_RDMA_WRITE, 4000, couple.server) == 0);
  REQUIRE(client->next().status == IBV_WC_SUCCESS);
  if (peers_lead != 0us) REQUIRE(couple.server.enter(IBV_QPS_RESET) == 0);
  world.run_for(peers_lead);
  const Time began = world.fabric.now();
  client.reset();
  CHECK(world.fabric.now() - began < 20ms);
}

TEST_CASE("random traffic on QPs that share a companion arrives whole and in order") {
  TunnelWorld world(GENERATE(range<std::uint64_t>(1, 13)));
  Random& random = world.fabric.random();
  world.route().window = random.pick({1U, 8U, 128U});
  world.fabric.timing().wire = random.pick({2us, 50us});
  world.start();
  {
    Siblings siblings(world, 8, 32);
    for (std::uint64_t round = 0; round < 6; ++round) {
      std::map<std::uint32_t, std::uint32_t> longest;
      for (Siblings::Pair& pair : siblings.pairs) {
        const bool reads = random.pick({true, false});
        fill(world, reads ? pair.server : pair.client);
        for (int count = 1; count <= 32; ++count) {
          const std::uint32_t size =
              reads && count != 32 ? 0 : random.pick({8U, 464U, 3000U, 20000U, 65536U});
          std::uint32_t& most = longest[pair.client.qp->qp_num];
          most = std::max(most, size);
          REQUIRE(pair.client.post(reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, size, pair.server,
                                   count % 4 == 0 ? unsigned{IBV_SEND_SIGNALED} : 0U) == 0);
        }
      }
      std::map<std::uint32_t, std::uint64_t> seen;
      for (std::size_t count = 0; count < 8 * siblings.pairs.size(); ++count) {
        const ibv_wc completion = siblings.owner.next();
        REQUIRE(completion.status == IBV_WC_SUCCESS);
        REQUIRE(completion.wr_id == 32 * round + (seen[completion.qp_num] += 4));
      }
      for (const Siblings::Pair& pair : siblings.pairs) {
        REQUIRE(std::equal(pair.client.memory.begin(),
                           pair.client.memory.begin() + longest[pair.client.qp->qp_num],
                           pair.server.memory.begin()));
      }
    }
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a QP waits for room for its companion, and says why if none comes") {
  TunnelWorld world(some_seeds());
  world.config.memory_limit = 400 << 10;
  world.tunnel().staging_size = 1 << 20;
  world.start();
  Couple couple(world);
  couple.connect();
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  CHECK_FALSE(couple.client.completion_within(5s));
  if (GENERATE(true, false)) {
    world.config.memory_limit = 8 << 20;
    REQUIRE(world.reload().error == "");
    CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));
  } else {
    CHECK(couple.client.outcome() == Outcome(1, IBV_WC_RETRY_EXC_ERR));
    CHECK_THAT(couple.near.warnings(), ContainsSubstring("memory_limit"));
  }
}

}  // namespace ibrelay::model
