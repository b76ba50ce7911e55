// What a real card and a real network ask of the QPs that stand in for a program's.

#include "fabric/state.hpp"
#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

/// The attributes that a QP really has.
const ibv_qp_attr& real_attributes(std::uint32_t qp_number) {
  return state().queue_pair(qp_number)->attributes;
}

}  // namespace

TEST_CASE("a read crosses to a card that hides the right to read until RTR") {
  TunnelWorld world(some_seeds());
  world.servers[0].port().device->spec.card = mlx5;
  world.start();
  Couple couple(world);
  couple.connect();
  REQUIRE(couple.client.post(IBV_WR_RDMA_READ, 8, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));
  CHECK((couple.server.query().qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0);
}

TEST_CASE("a send queue may be as deep as its card allows") {
  constexpr std::uint32_t depth = 200;
  TunnelWorld world(some_seeds());
  world.clients[0].port().device->spec.card.deepest_rc_send_queue = depth;
  world.start();
  {
    Couple couple(world);
    TestQp client(couple.near, {.sends = depth, .completions = depth});
    client.connect_to(couple.server);
    couple.server.connect_to(client);
    const bool polls_at_once = GENERATE(true, false);
    for (std::uint32_t round = 0; round < 3; ++round) {
      for (std::uint32_t count = 0; count < depth; ++count) {
        REQUIRE(client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
      }
      const Time began = world.fabric.now();
      // A program that never polls has all its requests performed too.
      if (!polls_at_once) {
        world.run_for(200ms);
        CHECK(world.status().routes[0].totals.from.client.confirmed == (round + 1UL) * depth);
      }
      for (std::uint32_t count = 1; count <= depth; ++count) {
        REQUIRE(client.outcome() == Outcome(round * depth + count, IBV_WC_SUCCESS));
      }
      if (polls_at_once) CHECK(world.fabric.now() - began < 40ms);
    }
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a relay may be reached through a partition, which programs see as the only one") {
  TunnelWorld world(some_seeds(), {true, true});
  for (Port* port : {&world.front, &world.clients[0].port()}) port->partitions = {0xffff, 0x8001};
  for (const std::string& address : {std::string(front_address), client_address(0)}) {
    world.fabric.put_in_partition(address, 0x8001);
  }
  world.start();
  Couple couple(world);
  couple.open();
  CHECK(real_attributes(couple.client.qp->qp_num).pkey_index == 1);
  CHECK(couple.client.query().pkey_index == 0);
  ibv_port_attr port{};
  ibv_query_port(couple.near.context, 1, &port);
  CHECK(port.pkey_tbl_len == 1);

  const TestQp datagrams(couple.near, IBV_QPT_UD);
  CHECK(real_attributes(datagrams.qp->qp_num).pkey_index == 1);
  CHECK(datagrams.query().pkey_index == 0);

  // rdma_cm may choose another partition for a near peer.
  const host::PortView& view = *couple.near.library.views.find(couple.near.context, 1);
  CHECK(view.real_partition_index(view.shown_partition_index(0)) == 0);
  CHECK(view.real_partition_index(view.shown_partition_index(1)) == 1);
}

TEST_CASE("an InfiniBand port with no relay is shown as down, and takes no LID") {
  TunnelWorld world(1, {true, true});
  Device& spare = world.fabric.add_device(world.clients[0].host(), {.name = "spare"});
  spare.port().subnet = 1;
  spare.port().lid = 9;
  world.start();
  Program program(world, world.clients[0]);
  ibv_context* const linked =
      std::exchange(program.context, program.library.devices.adopt(ibv_open_device(&spare)));
  {
    ibv_port_attr port{};
    REQUIRE(ibv_query_port(program.context, 1, &port) == 0);
    CHECK((port.state == IBV_PORT_DOWN && port.lid == 0));

    TestQp qp(program);
    const QpTransition receiving = wire::to_receive({{.dlid = 1, .port_num = 1}}, 2, 0, 0, 1);
    CHECK(qp.enter(IBV_QPS_RTR, receiving.attributes, receiving.mask) == ENETUNREACH);
    ibv_ah_attr path{.dlid = 1, .port_num = 1};
    CHECK(program.library.qps.create_address(qp.domain.get(), &path) == nullptr);
    CHECK_THAT(program.warnings(), ContainsSubstring("no relay is reached through spare:1"));
  }
  program.library.devices.release(program.context);
  ibv_close_device(std::exchange(program.context, linked));
}

TEST_CASE("a QP outlasts an outage for as long as its program asked") {
  const bool is_patient = GENERATE(true, false);
  TunnelWorld world(some_seeds());
  world.start();
  Couple couple(world);
  // NCCL's retries take 34 s.
  const wire::Retries retries = is_patient ? wire::Retries{20, 7, 7} : wire::Retries{14, 7, 7};
  couple.client.connect_to(couple.server, 0, retries);
  couple.server.connect_to(couple.client, 0, retries);
  world.run_for(1s);

  // The first two strike a descriptor and a request, and the last the relay's pull of a payload.
  const int moment = GENERATE(0, 1, 2);
  Port& port = moment == 1 ? world.back : world.front;
  if (moment == 2) world.scheduler.set_paused("w-", true);
  if (moment != 2) world.fabric.set_cut(port, true);
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 10000, couple.server) == 0);
  world.run_for(10ms);
  world.fabric.set_cut(port, true);
  world.scheduler.set_paused("w-", false);

  const std::optional<ibv_wc> early = couple.client.completion_within(28s);
  if (!is_patient) {
    CHECK((early && early->status == IBV_WC_RETRY_EXC_ERR));
    return;
  }
  CHECK_FALSE(early);
  world.fabric.set_cut(port, false);
  CHECK(couple.client.outcome() == Outcome(1, IBV_WC_SUCCESS));
  world.run_for(100s);
  REQUIRE(couple.client.post(IBV_WR_RDMA_READ, 10000, couple.server) == 0);
  CHECK(couple.client.outcome() == Outcome(2, IBV_WC_SUCCESS));
}

TEST_CASE("a companion waits as long as InfiniBand's path says, though its program would not") {
  detail::Transitions link;
  link.ready_to_send.attributes.timeout = 19;
  const auto timeout = [&] {
    return wire::companion_retries({14, 7, 7}, wire::Path::of(link).ack_timeout).timeout;
  };
  CHECK(timeout() == detail::default_ack_timeout);
  link.ready_to_receive.attributes.ah_attr.dlid = 1;
  CHECK(timeout() == 19);
}

TEST_CASE("on RoCE each QP has a flow label of its own, both ways, or else its program's") {
  TunnelWorld world;
  world.start();
  Couple couple(world);
  const auto label_of = [&](std::uint32_t wanted) {
    TestQp client(couple.near);
    TestQp server(couple.far);
    QpTransition receiving = wire::to_receive({server.path()}, server.qp->qp_num, 0, 4, 1);
    receiving.attributes.ah_attr.grh.flow_label = wanted;
    REQUIRE(client.enter(IBV_QPS_RTR, receiving.attributes, receiving.mask) == 0);
    server.connect_to(client);
    world.run_for(10ms);
    const ibv_qp_attr& real = real_attributes(client.qp->qp_num);
    CHECK(real_attributes(real.dest_qp_num).ah_attr.grh.flow_label == real.ah_attr.grh.flow_label);
    return real.ah_attr.grh.flow_label;
  };
  CHECK(label_of(0x12345) == 0x12345);
  std::set<std::uint32_t> labels;
  for (int count = 0; count < 8; ++count) labels.insert(label_of(0));
  // The labels are random, so two may be the same.
  CHECK(labels.size() >= 6);
}

}  // namespace ibrelay::model
