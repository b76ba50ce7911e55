// Datagram QPs under the tunnel's library.

#include "tunnel/test_qp.hpp"
#include "tunnel/world/rogue.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint32_t inbox = 8192;

void send_datagram(TestQp& from, const ibv_ah_attr& path, std::uint32_t qp_number,
                   std::uint32_t qkey = TestQp::qkey) {
  REQUIRE(from.post({.opcode = IBV_WR_SEND_WITH_IMM,
                     .send_flags = IBV_SEND_SIGNALED,
                     .imm_data = 7,
                     .wr = {.ud = {from.address(path), qp_number, qkey}}},
                    4096) == 0);
  REQUIRE(from.next().status == IBV_WC_SUCCESS);
}

}  // namespace

TEST_CASE("a datagram shows its true sender, so that a reply finds it") {
  TunnelWorld world(some_seeds(), each_pair_of_link_layers());
  world.start();
  {
    Program answering(world, world.servers[0]);
    Program asking(world, GENERATE(true, false) ? world.clients[0] : world.servers[1]);
    TestQp server(answering, IBV_QPT_UD);
    TestQp client(asking, IBV_QPT_UD);
    for (TestQp* qp : {&server, &client}) qp->post_receive(inbox, 40 + 4096);
    client.memory[4095] = 42;
    send_datagram(client, server.path(), server.qp->qp_num);

    ibv_wc arrival = server.next();
    CHECK((arrival.byte_len == 40 + 4096 && arrival.imm_data == 7));
    CHECK(server.memory[inbox + 40 + 4095] == 42);
    CHECK(arrival.src_qp == client.qp->qp_num);
    ibv_ah_attr back{};
    REQUIRE(ibv_init_ah_from_wc(answering.context, 1, &arrival,
                                reinterpret_cast<ibv_grh*>(&server.memory[inbox]), &back) == 0);
    CHECK(back.dlid == (client.path().is_global != 0 ? 0 : client.path().dlid));
    CHECK(to_gid(back.grh.dgid) == to_gid(client.path().grh.dgid));
    send_datagram(server, back, arrival.src_qp);
    CHECK(client.next().src_qp == server.qp->qp_num);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a datagram with a wrong key, or for nobody, is sent and lost") {
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world, IBV_QPT_UD);
  couple.server.post_receive(inbox, 8192);
  send_datagram(couple.client, couple.server.path(), couple.server.qp->qp_num, TestQp::qkey + 1);
  send_datagram(couple.client, couple.server.path(), couple.server.qp->qp_num + 1000);
  CHECK_FALSE(couple.server.completion_within(1s));
  send_datagram(couple.client, couple.server.path(), couple.server.qp->qp_num);
  CHECK(couple.server.completion_within(1s));
}

TEST_CASE("a host that seeks a flow is answered, though its peer has already opened that") {
  TunnelWorld world(some_seeds());
  world.start();
  std::array hosts{Rogue(world, world.clients[0]), Rogue(world, world.servers[0])};
  for (Rogue& each : hosts) each.send(wire::Bind{1, each.name().number, TestQp::qkey});
  world.run_for(10ms);
  for (const std::size_t seeker : {0U, 1U}) {
    hosts.at(seeker).poll();
    hosts.at(seeker).clear_received();
    hosts.at(seeker).send(wire::FlowRequest{1, hosts.at(1 - seeker).name()});
    world.run_for(10ms);
    hosts.at(seeker).poll();
    CHECK(hosts.at(seeker).received<wire::FlowOpened>() != nullptr);
  }
}

TEST_CASE("a flow that fails before it opens is a rejection, and one that is withdrawn is not") {
  TunnelWorld world(some_seeds());
  world.start();
  std::array hosts{Rogue(world, world.clients[0]), Rogue(world, world.servers[0])};
  for (Rogue& each : hosts) each.send(wire::Bind{1, each.name().number, TestQp::qkey});
  world.run_for(10ms);
  // The flow cannot open until its memory is mapped.
  world.scheduler.set_paused("memory", true);
  hosts[0].send(wire::FlowRequest{1, hosts[1].name()});
  world.run_for(10ms);
  REQUIRE(world.sessions() == 3);

  std::map<control::Reason, std::uint64_t> expected;
  SECTION("a host loses its link for binding a QP twice") {
    hosts[1].send(wire::Bind{1, hosts[1].name().number, TestQp::qkey});
    expected[control::Reason::protocol_error] = 1;
  }
  SECTION("a host closes its QP") { hosts[1].send(wire::CloseQp{1}); }
  world.run_for(10ms);
  world.scheduler.set_paused("memory", false);
  world.run_for(10ms);
  const control::RouteStatus route = world.status().routes.front();
  CHECK(route.rejections == expected);
  CHECK(route.accepted == 2);
  hosts[0].poll();
  CHECK(hosts[0].received<wire::NoFlow>() != nullptr);
}

TEST_CASE("a datagram arrives though its sender has gone, and a new flow follows one that ends") {
  TunnelWorld world(GENERATE(range<std::uint64_t>(1, 17)));
  world.start();
  {
    Couple couple(world, IBV_QPT_UD);
    for (std::uint32_t round = 0; round < 3; ++round) {
      couple.server.post_receive(inbox, 8192);
      std::optional<TestQp> sender(std::in_place, couple.near, IBV_QPT_UD);
      const std::uint32_t number = sender->qp->qp_num;
      send_datagram(*sender, couple.server.path(), couple.server.qp->qp_num);
      sender.reset();
      CHECK(couple.server.next().src_qp == number);
    }
    CHECK(world.eventually([&] { return world.sessions() == 2; }, 2s));
  }
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
