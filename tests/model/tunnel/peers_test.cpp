// The names by which a peer is found, and what the user is told when it is not.

#include "tunnel/test_qp.hpp"
#include "tunnel/world/rogue.hpp"

namespace ibrelay::model {
namespace {

auto count_lines(const std::string& text) { return std::ranges::count(text, '\n'); }

int enter_rtr(TestQp& qp, const ibv_ah_attr& path) {
  const QpTransition receiving = wire::to_receive({path}, 77, 0, 4, 1);
  return qp.enter(IBV_QPS_RTR, receiving.attributes, receiving.mask);
}

ibv_ah_attr path_to(std::string_view address) {
  return {.grh = {.dgid = to_ibv_gid(parse_gid(address)), .sgid_index = 1},
          .is_global = 1,
          .port_num = 1};
}

}  // namespace

TEST_CASE("a far peer may give any GID of its port") {
  TunnelWorld world(some_seeds());
  for (const char* address : {"198.18.2.7", "2001:db8:18::7"})
    world.fabric.add_address(world.clients[0].port(), address);
  for (const char* address : {"198.19.2.7", "2001:db8:19::7"})
    world.fabric.add_address(world.servers[0].port(), address);
  world.start();
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UD);
  Couple couple(world, type);
  couple.client.gid_index = couple.server.gid_index = GENERATE(as<std::uint8_t>(), 0, 2, 3);
  if (type == IBV_QPT_RC) {
    couple.open();
  } else {
    CHECK(delivers_datagram(couple.client, couple.server));
    CHECK(delivers_datagram(couple.server, couple.client));
  }
  CHECK(couple.near.warnings() + couple.far.warnings() == "");
}

TEST_CASE("a host cannot take over an address of another by claiming it") {
  TunnelWorld world;
  world.fabric.add_address(world.servers[0].port(), "198.19.2.7");
  world.start();
  Couple couple(world);
  Rogue rogue(world, world.servers[1]);
  const bool is_first_address = GENERATE(true, false);
  couple.server.gid_index = is_first_address ? 1 : 2;
  rogue.send(wire::PortAddress{to_gid(couple.server.path().grh.dgid), 1});
  wire::Offer offer = rogue.offer_to({parse_gid(client_address(0)), couple.client.qp->qp_num});
  offer.qp_number = couple.server.qp->qp_num;
  rogue.send(offer);
  world.run_for(10ms);
  // An address that two ports claim is of no use to either.
  CHECK(connect_and_write(couple.client, couple.server) ==
        (is_first_address ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
  rogue.poll();
  CHECK(rogue.received<wire::Challenge>() == nullptr);
}

TEST_CASE("a far peer that does not run under the library is named, in one line") {
  TunnelWorld world(some_seeds());
  world.start();
  Program program(world, world.clients[0]);
  const ibv_ah_attr path = path_to(server_address(1));
  SECTION("soon, though its QPs never send") {
    TestQp one(program);
    TestQp other(program);
    for (TestQp* qp : {&one, &other}) REQUIRE(enter_rtr(*qp, path) == 0);
    world.run_for(4s);
    CHECK(count_lines(program.warnings()) == 1);
    world.run_for(100s);
  }
  SECTION("or as the program exits") {
    TestQp qp(program);
    REQUIRE(enter_rtr(qp, path) == 0);
    world.run_for(100ms);
    CHECK(program.warnings() == "");
    program.library.report_at_exit();
    CHECK(count_lines(program.warnings()) == 1);
  }
  SECTION("or at the first datagram") {
    TestQp qp(program, IBV_QPT_UD);
    REQUIRE(qp.post({.opcode = IBV_WR_SEND, .wr = {.ud = {qp.address(path), 77, 1}}}, 8) == 0);
  }
  CHECK(count_lines(program.warnings()) == 1);
  CHECK_THAT(program.warnings(), ContainsSubstring("cannot reach " + server_address(1) + ": ") &&
                                     ContainsSubstring("run the peer under ibrelay exec"));
}

TEST_CASE("a peer that gives its real LID is named, on either fabric") {
  TunnelWorld world(1, {true, true});
  world.start();
  Program program(world, GENERATE(true, false) ? world.clients[0] : world.servers[0]);
  TestQp qp(program);
  CHECK(enter_rtr(qp, {.dlid = world.servers[1].port().lid, .port_num = 1}) == EHOSTUNREACH);
  CHECK_THAT(program.warnings(), ContainsSubstring("cannot reach LID 3: ") &&
                                     ContainsSubstring("run it under ibrelay exec"));
}

TEST_CASE("a peer that is slow to connect is named only once a request has failed") {
  TunnelWorld world(some_seeds(), {true, false});
  world.start();
  Couple couple(world);
  couple.client.connect_to(couple.server);
  world.run_for(100s);
  CHECK(couple.near.warnings() == "");
  REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  CHECK(couple.client.next().status == IBV_WC_RETRY_EXC_ERR);
  CHECK_THAT(couple.near.warnings(),
             ContainsSubstring("cannot reach " + server_address(0) + ": QP "));
}

TEST_CASE("a host that gives the relay's address on the other fabric is shown its own") {
  TunnelWorld world;
  world.start();
  const Program program(world, world.clients[0], world.settings_for(world.servers[0]));
  CHECK(program.context == nullptr);
  CHECK_THAT(program.warnings(), ContainsSubstring("on this host's fabric") &&
                                     ContainsSubstring(client_address(0) + "/16"));
}

TEST_CASE("a RoCE port with no relay is shown as down, unless all ports are asked for") {
  TunnelWorld world;
  Device& spare =
      world.fabric.add_device(world.clients[0].host(), {.name = "spare"}, "203.0.113.2");
  world.start();
  host::Settings settings = world.described_settings();
  settings.shows_all_ports = GENERATE(false, true);
  Program program(world, world.clients[0], settings);
  ibv_context* const linked =
      std::exchange(program.context, program.library.devices.adopt(ibv_open_device(&spare)));
  {
    ibv_port_attr port{};
    REQUIRE(ibv_query_port(program.context, 1, &port) == 0);
    CHECK(port.state == (settings.shows_all_ports ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
    CHECK(program.warnings() == "");
    TestQp qp(program);
    CHECK(enter_rtr(qp, path_to(server_address(0))) == ENETUNREACH);
    CHECK_THAT(program.warnings(), ContainsSubstring("no relay is reached through spare:1"));
  }
  program.library.devices.release(program.context);
  ibv_close_device(std::exchange(program.context, linked));
}

TEST_CASE("each port finds its own relays in hosts.yaml, and each rail has a number") {
  TunnelWorld world;
  world.add_second_relay();
  world.fabric.add_device(world.clients[0].host(), {.name = "rail"}, "203.0.113.2");
  host::Settings settings = world.described_settings();
  const auto fabric = [](const char* relay) {
    return host::Tunnel::Fabric{.relay = address_of(relay, wire::default_port),
                                .subnets = {wire::Subnet::of(address_of(relay), 24)}};
  };
  settings.tunnels.insert(settings.tunnels.begin() + 1,
                          {{fabric("192.0.2.1"), fabric("203.0.113.1")}});
  const Program program(world, world.clients[0], settings);
  std::vector<std::string> found;
  for (const host::Target& target : host::find_targets(settings, program.library.ports)) {
    const bool is_second_port = target.port && target.port->device == "rail";
    found.push_back(target.relay.to_string() + (is_second_port ? " second " : " first ") +
                    std::to_string(target.rail));
  }
  CHECK(found == std::vector<std::string>{"198.18.0.1:7470 first 0", "203.0.113.1:7470 second 1",
                                          "198.18.0.1:7480 first 0"});
}

}  // namespace ibrelay::model
