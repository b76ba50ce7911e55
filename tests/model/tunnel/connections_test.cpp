// What a program sees of a reliable QP whose peer is on the other fabric.

#include "tunnel/test_qp.hpp"

namespace ibrelay::model {

TEST_CASE("RTR waits for nobody, and a request waits for its peer") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    couple.client.connect_to(couple.server);
    couple.client.memory[0] = 42;
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 1, couple.server) == 0);
    CHECK_FALSE(couple.client.completion_within(5s));
    couple.server.connect_to(couple.client);
    // Neither program polls, and the write lands all the same.
    CHECK(world.eventually([&] { return couple.server.memory[0] == 42; }, 1s));
    CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));
    CHECK(couple.near.warnings() == "");
  }
  CHECK(world.finish() == "");
  CHECK(world.logged("connection closed abnormally").empty());
}

TEST_CASE("a program is shown its own attributes") {
  TunnelWorld world(1, each_pair_of_link_layers());
  world.start();
  Couple couple(world);
  couple.open();
  const ibv_qp_attr shown = couple.client.query();
  CHECK(shown.qp_state == IBV_QPS_RTS);
  CHECK(shown.dest_qp_num == couple.server.qp->qp_num);
  CHECK(shown.ah_attr.dlid == couple.server.path().dlid);
  CHECK(to_gid(shown.ah_attr.grh.dgid) == to_gid(couple.server.path().grh.dgid));
  CHECK((shown.timeout == 14 && shown.retry_cnt == 7 && shown.path_mtu == IBV_MTU_1024));
}

TEST_CASE("if either fabric is InfiniBand, both are shown as one subnet") {
  TunnelWorld world(1, GENERATE(LinkLayers{true, true}, LinkLayers{true, false}));
  world.back.device->spec.mtu = IBV_MTU_1024;
  world.start();
  Couple couple(world);
  std::array<ibv_port_attr, 2> ports{};
  ibv_query_port(couple.near.context, 1, &ports[0]);
  ibv_query_port(couple.far.context, 1, &ports[1]);
  CHECK(ports[0].link_layer == IBV_LINK_LAYER_INFINIBAND);
  CHECK(ports[1].link_layer == IBV_LINK_LAYER_INFINIBAND);
  CHECK(ports[0].lid != ports[1].lid);
  CHECK(ports[0].active_mtu == IBV_MTU_1024);
  const ibv_gid near = couple.near.gid(couple.near.context, 0);
  const ibv_gid far = couple.far.gid(couple.far.context, 0);
  CHECK(near.global.subnet_prefix == far.global.subnet_prefix);
  CHECK(near.global.interface_id != far.global.interface_id);
}

TEST_CASE("a full send queue refuses, until a completion is polled") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  CHECK(couple.client.post(IBV_WR_SEND, 0, couple.server) == EINVAL);
  std::ignore = world.fabric.take_violations();
  couple.connect();
  for (std::uint32_t count = 1; count <= TestQp::depth; ++count) {
    const unsigned flags = count == TestQp::depth ? unsigned{IBV_SEND_SIGNALED} : 0U;
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server, flags) == 0);
  }
  world.run_for(1s);
  CHECK(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == ENOMEM);
  CHECK(couple.client.outcome() == Outcome(TestQp::depth + 1, IBV_WC_SUCCESS));
  CHECK(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
}

TEST_CASE("a send that waits for a receive delays neither what is before it nor other QPs") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  TestQp other(couple.near);
  TestQp others_peer(couple.far);
  couple.client.connect_to(couple.server);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server) == 0);
  couple.server.connect_to(couple.client);
  CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));

  other.connect_to(others_peer);
  others_peer.connect_to(other);
  REQUIRE(other.post(IBV_WR_RDMA_READ, 50000, others_peer) == 0);
  CHECK(other.outcome() == Outcome(1, IBV_WC_SUCCESS));
  CHECK_FALSE(couple.client.completion_within(100s));
  couple.server.post_receive(0, 8);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
}

TEST_CASE("a send completes before the reply to it arrives") {
  TunnelWorld world(GENERATE(range<std::uint64_t>(1, 9)));
  // The peer's ACK may reach the relay long after its program's reply.
  world.fabric.timing().acknowledgement = GENERATE(0us, 300us);
  world.fabric.timing().wire = 20us;
  world.start();
  Couple couple(world);
  couple.open();
  for (int round = 0; round < 50; ++round) {
    couple.server.post_receive(0, 8);
    couple.client.post_receive(0, 8);
    REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server) == 0);
    REQUIRE(couple.server.next().opcode == IBV_WC_RECV);
    REQUIRE(couple.server.post(IBV_WR_SEND, 8, couple.client) == 0);
    REQUIRE(couple.client.next().opcode == IBV_WC_SEND);
    REQUIRE(couple.client.next().opcode == IBV_WC_RECV);
    REQUIRE(couple.server.next().opcode == IBV_WC_SEND);
  }
}

TEST_CASE("a reply does not wait for a later message that has no receive") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  const unsigned flags = GENERATE(0U, unsigned{IBV_SEND_SIGNALED});
  couple.server.post_receive(0, 8);
  couple.client.post_receive(100, 8);
  REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server, flags) == 0);
  REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server) == 0);
  REQUIRE(couple.server.next().opcode == IBV_WC_RECV);
  REQUIRE(couple.server.post(IBV_WR_SEND, 8, couple.client) == 0);
  CHECK(couple.server.completion_within(10ms).has_value());
}

TEST_CASE("UCX's fence completes without the key that DEVX would have given it") {
  TunnelWorld world(some_seeds());
  world.start();
  Program program(world, world.servers[0]);
  Program other(world, GENERATE(true, false) ? world.servers[1] : world.clients[0]);
  host::Device::find(program.context)->intercept_sends();
  TestQp qp(program);
  TestQp peer(other);
  REQUIRE(connect_and_write(qp, peer) == IBV_WC_SUCCESS);
  REQUIRE(
      qp.post(
          {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED, .wr = {.rdma = {0, 0xff}}},
          8) == 0);
  CHECK(qp.outcome() == Outcome(2, IBV_WC_SUCCESS));
}

/// A lease also has room for descriptors.
constexpr std::uint64_t lease_of(std::uint64_t payload) { return payload + (64 << 10); }

static void cross_in_pieces(std::uint64_t seed, std::uint32_t size) {
  TunnelWorld world(seed);
  world.start();
  Couple couple(world, IBV_QPT_RC, size);
  couple.open();
  const std::uint64_t registered = world.host.peak_registered_bytes;
  const bool writes = GENERATE(true, false);
  std::ranges::generate((writes ? couple.client : couple.server).memory,
                        [&] { return world.fabric.random().next(); });
  REQUIRE(couple.client.post(writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, size, couple.server) ==
          0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
  CHECK((couple.client.memory == couple.server.memory));
  CHECK(world.host.peak_registered_bytes == registered);
}

TEST_CASE("a long write or read crosses in the memory that the relay has already") {
  cross_in_pieces(some_seeds(), 4 << 20);
}

TEST_CASE("so does one of a gibibyte", "[.][soak]") { cross_in_pieces(1, 1 << 30); }

TEST_CASE("a message of the default max_message_size arrives whole", "[.][soak]") {
  constexpr std::uint32_t size = 64 << 20;
  TunnelWorld world;
  world.start();
  Couple couple(world, IBV_QPT_RC, size);
  couple.connect();
  couple.client.memory.back() = 42;
  couple.server.post_receive(0, 0);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE_WITH_IMM, size, couple.server) == 0);
  CHECK(couple.server.next().byte_len == size);
  CHECK(couple.server.memory.back() == 42);
}

TEST_CASE("a long message borrows memory, waits for it if need be, and gives it back") {
  constexpr std::uint32_t size = 1 << 20;
  TunnelWorld world(some_seeds());
  world.tunnel().max_message_size = size;
  world.config.memory_limit = size;
  world.start();
  {
    Couple couple(world, IBV_QPT_RC, size + 1);
    couple.open();
    const std::uint64_t used = world.status().used.memory;
    couple.server.post_receive(0, size);
    REQUIRE(couple.client.post(IBV_WR_SEND, size, couple.server) == 0);
    CHECK_FALSE(couple.client.completion_within(1s));
    world.config.memory_limit = 2 * size;
    REQUIRE(world.reload().error == "");
    CHECK(couple.server.next().byte_len == size);
    CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
    CHECK(world.status().used.memory == used + lease_of(size));
    const control::RouteStatus route = world.status().routes[0];
    CHECK((route.memory_borrowed == lease_of(size) && route.loans == 1 && route.shortages == 1));
    CHECK(world.eventually([&] { return world.status().used.memory == used; }, 5s));
    CHECK(world.status().routes[0].memory_borrowed == 0);

    REQUIRE(couple.client.post(IBV_WR_SEND, size + 1, couple.server) == 0);
    CHECK(couple.client.outcome() == Outcome(3, IBV_WC_LOC_LEN_ERR));
    CHECK_THAT(couple.near.warnings(), ContainsSubstring("max_message_size"));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a busy lane gives its loan back when a reload lowers memory_limit") {
  constexpr std::uint32_t size = 1 << 18;
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world, IBV_QPT_RC, size);
    couple.open();
    const std::uint64_t used = world.status().used.memory;
    const auto send_for = [&](Duration duration) {
      for (const Time end = world.fabric.now() + duration; world.fabric.now() < end;
           world.run_for(200ms)) {
        couple.server.post_receive(0, size);
        REQUIRE(couple.client.post(IBV_WR_SEND, size, couple.server) == 0);
        REQUIRE(couple.server.next().byte_len == size);
        REQUIRE(couple.client.next().status == IBV_WC_SUCCESS);
      }
    };
    send_for(3s);
    CHECK(world.status().routes[0].memory_borrowed == lease_of(std::uint64_t{4} * size));
    world.config.memory_limit = used + std::uint64_t{2} * size;
    REQUIRE(world.reload().error == "");
    send_for(2s);
    CHECK(world.status().routes[0].memory_borrowed == lease_of(size));
    CHECK(world.status().routes[0].loans == 2);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("max_message_size holds where staging_size is larger") {
  constexpr std::uint32_t size = 16 << 10;
  TunnelWorld world(some_seeds());
  world.tunnel().max_message_size = size;
  world.tunnel().staging_size = 4 * size;
  world.start();
  {
    Couple couple(world, IBV_QPT_RC, size + 1);
    couple.open();
    couple.server.post_receive(0, size + 1);
    REQUIRE(couple.client.post(IBV_WR_SEND, size, couple.server) == 0);
    CHECK(couple.server.next().byte_len == size);
    CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
    REQUIRE(couple.client.post(IBV_WR_SEND, size + 1, couple.server) == 0);
    CHECK(couple.client.outcome() == Outcome(3, IBV_WC_LOC_LEN_ERR));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a QP that its program fails flushes only what was not finished") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server, 0) == 0);
  REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server, 0) == 0);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  world.run_for(10ms);
  REQUIRE(couple.client.enter(IBV_QPS_ERR) == 0);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server, 0) == 0);
  for (const std::uint64_t number : {3U, 4U, 5U}) {
    CHECK(couple.client.outcome() == Outcome(number, IBV_WC_WR_FLUSH_ERR));
  }
  couple.server.post_receive(0, 8);
  CHECK_FALSE(couple.server.completion_within(10s));
  CHECK_FALSE(couple.client.completion_within(1s));
}

TEST_CASE("a QP learns that its peer has gone only by sending, and after its own retries") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  couple.client.post_receive(100, 8);
  REQUIRE(couple.server.enter(IBV_QPS_RESET) == 0);
  CHECK_FALSE(couple.client.completion_within(100s));
  CHECK(couple.client.query().qp_state == IBV_QPS_RTS);

  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server, 0) == 0);
  CHECK_FALSE(couple.client.completion_within(500ms));
  const std::set<Outcome> outcomes{couple.client.outcome(), couple.client.outcome()};
  CHECK(outcomes == std::set{Outcome(2, IBV_WC_RETRY_EXC_ERR), Outcome(0, IBV_WC_WR_FLUSH_ERR)});
  CHECK(couple.near.warnings() == "");

  // Both can be connected again.
  REQUIRE(couple.client.enter(IBV_QPS_RESET) == 0);
  couple.client.initialise();
  couple.server.initialise();
  couple.connect();
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(3, IBV_WC_SUCCESS));
}

TEST_CASE("a receiver may leave the moment that it has a message") {
  TunnelWorld world(GENERATE(range<std::uint64_t>(1, 17)));
  world.fabric.timing().acknowledgement = 2ms;
  world.start();
  Couple couple(world);
  couple.open();
  couple.server.post_receive(0, 8);
  REQUIRE(couple.client.post(IBV_WR_SEND, 8, couple.server) == 0);
  REQUIRE(couple.server.next().status == IBV_WC_SUCCESS);
  REQUIRE(couple.server.enter(IBV_QPS_RESET) == 0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
}

TEST_CASE("a relay whose card still acknowledges, but which does no work, is found out") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  for (const char* loop : {"w-", "control"}) world.scheduler.set_paused(loop, true);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_RETRY_EXC_ERR));
  CHECK_THAT(couple.near.warnings(), ContainsSubstring("stopped answering"));
}

TEST_CASE("a program that is stopped for long keeps its QPs") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  couple.open();
  world.scheduler.set_paused("library", true);
  world.run_for(1h);
  world.scheduler.set_paused("library", false);
  world.run_for(10s);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
}

TEST_CASE("what cannot be carried is refused by name") {
  TunnelWorld world;
  world.start();
  Couple couple(world);
  couple.open();
  ibv_xrcd_init_attr unused{};
  CHECK(ibv_open_xrcd(couple.near.context, &unused) == nullptr);
  CHECK(ibv_alloc_mw(couple.client.domain.get(), IBV_MW_TYPE_2) == nullptr);
  CHECK(couple.client.post(IBV_WR_SEND_WITH_INV, 0, couple.server) == EOPNOTSUPP);
  CHECK(couple.client.enter(IBV_QPS_SQD) == EOPNOTSUPP);
  CHECK_THAT(couple.near.warnings(),
             ContainsSubstring("XRC") && ContainsSubstring("memory window") &&
                 ContainsSubstring("invalidation") && ContainsSubstring("SQD"));
}

TEST_CASE("a program whose peers are all on its own fabric keeps its provider's calls") {
  TunnelWorld world;
  world.start();
  Program one(world, world.servers[0]);
  Program other(world, world.servers[1]);
  const ibv_context_ops before = one.context->ops;
  TestQp qp(one);
  TestQp peer(other);
  qp.connect_to(peer);
  CHECK(one.context->ops.post_send == before.post_send);
  CHECK(one.context->ops.post_recv == before.post_recv);
  CHECK(one.context->ops.poll_cq == before.poll_cq);
}

}  // namespace ibrelay::model
