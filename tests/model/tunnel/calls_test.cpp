// rdma_cm under the tunnel's library. Each step here is what preload/cm_commands.cpp does for a
// program.

#include <cstring>

#include "config/addresses.hpp"
#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint16_t service = 7471;

class CmProgram {
 public:
  explicit CmProgram(Program& program) : program_(program), qp(program) {
    const OnHost on(program.machine.host());
    channel_.emplace();
    id = CmId(*channel_, RDMA_PS_TCP);
    calls().add(handle, RDMA_PS_TCP);
  }
  CmProgram(const CmProgram&) = delete;
  ~CmProgram() { calls().forget(handle); }

  void listen() {
    listener_ = std::move(id);
    listener_.bind(address_of("0.0.0.0", service));
    listener_.listen(0);
  }
  void dial(Address server, std::uint8_t rnr_retries = 7) {
    REQUIRE(calls().redirect(handle, source, server) == 0);
    REQUIRE(rdma_resolve_addr(id.get(), source.get(), server.get(), 1000) == 0);
    REQUIRE(next().event == RDMA_CM_EVENT_ADDR_RESOLVED);
    REQUIRE(rdma_resolve_route(id.get(), 1000) == 0);
    REQUIRE(next().event == RDMA_CM_EVENT_ROUTE_RESOLVED);
    calls().announce_connect(handle, id.local_address());
    id.connect(parameters("hello", rnr_retries));
  }
  [[nodiscard]] rdma_conn_param parameters(const char* text, std::uint8_t rnr_retries = 7) const {
    return {text,         static_cast<std::uint8_t>(std::strlen(text)), 2, 2, 0, 6, rnr_retries, 0,
            qp.qp->qp_num};
  }
  QpTransition transition_to(ibv_qp_state state) {
    QpTransition change = id.transition_to(state);
    calls().translate_qp_attributes(handle, program_.library.views.find(id->verbs, id->port_num),
                                    change.attributes, change.mask);
    return change;
  }
  void ready_qp() {
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
      const QpTransition change = transition_to(state);
      REQUIRE(qp.enter(state, change.attributes, change.mask) == 0);
    }
  }

  /// The next event that the program sees. Its private data is left in `data`.
  rdma_cm_event next() {
    for (;;) {
      std::optional<CmEvent> event;
      REQUIRE(program_.world.eventually([&] { return (event = channel_->poll()).has_value(); }));
      if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        calls().identify(handle, (*event)->param.conn.qp_num,
                         Address(rdma_get_peer_addr((*event)->id)));
      } else {
        calls().translate_event(handle, *event->get());
      }
      const rdma_cm_event copy = *event->get();
      const auto* text = static_cast<const char*>(copy.param.conn.private_data);
      data = text != nullptr ? text : "";
      event.reset();
      if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) id = CmId(copy.id);
      if (!calls().is_foreign(handle)) return copy;
      id = {};
    }
  }

  [[nodiscard]] Address peer_address() {
    return calls().peer_of(handle).value_or(id.peer_address());
  }

 private:
  /// The kernel's name for `id`.
  static constexpr host::Calls::Id handle = 1;

  host::Calls& calls() { return program_.library.calls; }

  Program& program_;
  std::optional<EventChannel> channel_;
  CmId listener_;

 public:
  TestQp qp;
  CmId id;
  std::string data;
  /// The address to dial from, if the program chooses one.
  Address source;
};

void establish(CmProgram& client, CmProgram& server, std::uint8_t servers_rnr_retries = 7,
               const std::string& dialled = server_address(0)) {
  server.listen();
  client.dial(address_of(dialled, service));
  REQUIRE(server.next().event == RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(server.data == "hello");
  server.ready_qp();
  server.id.accept(server.parameters("welcome", servers_rnr_retries));
  REQUIRE(client.next().event == RDMA_CM_EVENT_CONNECT_RESPONSE);
  CHECK(client.data == "welcome");
  client.ready_qp();
  client.id.establish();
  REQUIRE(server.next().event == RDMA_CM_EVENT_ESTABLISHED);
}

/// The libraries stay paused until the caller lets them go on.
void retire_links_while_hosts_pause(TunnelWorld& world) {
  world.scheduler.set_paused("library", true);
  world.tunnel().staging_size *= 2;
  REQUIRE(world.reload().error == "");
  world.run_for(2s);
}

}  // namespace

TEST_CASE("both ends of a call know each other's address, and its end follows its completions") {
  TunnelWorld world(some_seeds(), each_pair_of_link_layers());
  world.supervised = GENERATE(false, true);
  world.fabric.timing().acknowledgement = 2ms;
  world.start();
  {
    Program far(world, world.servers[0]);
    const bool crosses = GENERATE(true, false);
    Program near(world, crosses ? world.clients[0] : world.servers[1]);
    CmProgram client(near);
    CmProgram server(far);
    establish(client, server);
    CHECK(client.peer_address() == address_of(server_address(0), service));
    CHECK(server.peer_address() == client.id.local_address());

    server.qp.post_receive(0, 100);
    REQUIRE(client.qp.post(IBV_WR_SEND, 100, server.qp) == 0);
    CHECK(server.qp.next().byte_len == 100);
    REQUIRE(server.qp.enter(IBV_QPS_ERR) == 0);
    server.id.disconnect();
    REQUIRE(client.next().event == RDMA_CM_EVENT_DISCONNECTED);
    if (crosses) REQUIRE(client.qp.enter(IBV_QPS_ERR) == 0);
    CHECK(client.qp.outcome() == Outcome(1, IBV_WC_SUCCESS));
  }
  CHECK(world.finish() == "");
}

TEST_CASE("another QP can be connected along the path that rdma_cm gives, as UCX does") {
  TunnelWorld world(some_seeds(), each_pair_of_link_layers());
  world.start();
  Program near(world, world.clients[0]);
  Program far(world, world.servers[0]);
  CmProgram client(near);
  CmProgram server(far);
  establish(client, server);
  TestQp one(near);
  TestQp other(far);
  for (auto [cm, qp, peer] :
       {std::tuple(&client, &one, &other), std::tuple(&server, &other, &one)}) {
    const ibv_ah_attr path = cm->transition_to(IBV_QPS_RTR).attributes.ah_attr;
    for (const QpTransition& step :
         {wire::to_receive({path}, peer->qp->qp_num, 0, 4, 1), wire::to_send(0, 4)}) {
      REQUIRE(qp->enter(step.attributes.qp_state, step.attributes, step.mask) == 0);
    }
  }
  REQUIRE(one.post(IBV_WR_RDMA_WRITE, 8, other) == 0);
  CHECK(one.outcome() == Outcome(1, IBV_WC_SUCCESS));
}

TEST_CASE("a call may use a second address at either end, even one that is added later") {
  TunnelWorld world(some_seeds(), each_pair_of_link_layers());
  world.start();
  world.fabric.add_address(world.clients[0].port(), "198.18.2.7");
  Program near(world, world.clients[0]);
  Program far(world, world.servers[0]);
  world.fabric.add_address(world.servers[0].port(), "198.19.2.7");
  far.announce_address_change();
  CmProgram client(near);
  CmProgram server(far);
  client.source = address_of("198.18.2.7");
  establish(client, server, 7, "198.19.2.7");
  CHECK(server.peer_address().host() == "198.18.2.7");
  REQUIRE(client.qp.post(IBV_WR_RDMA_WRITE, 8, server.qp) == 0);
  CHECK(client.qp.outcome() == Outcome(1, IBV_WC_SUCCESS));
}

TEST_CASE("processes that were linked before a drain can still call each other") {
  TunnelWorld world(some_seeds());
  world.start();
  Program near(world, world.clients[0]);
  Program far(world, world.servers[0]);
  world.relay().drains().drain({}, std::nullopt);
  world.run_for(5s);
  CmProgram client(near);
  CmProgram server(far);
  establish(client, server);
  REQUIRE(client.qp.post(IBV_WR_RDMA_WRITE, 8, server.qp) == 0);
  CHECK(client.qp.outcome() == Outcome(1, IBV_WC_SUCCESS));
}

TEST_CASE("a call waits for its caller's new link, which a busy relay is slow to make") {
  TunnelWorld world(some_seeds());
  world.start();
  Program near(world, world.clients[0]);
  Program far(world, world.servers[0]);
  retire_links_while_hosts_pause(world);
  world.scheduler.set_paused("control", true);
  world.scheduler.set_paused("library", false);
  world.run_for(100ms);
  REQUIRE(near.library.links.is_relinking(nullptr));
  world.fabric.after(5s, [&] { world.scheduler.set_paused("control", false); });
  CmProgram client(near);
  CmProgram server(far);
  establish(client, server);
  CHECK(near.warnings() == "");
}

TEST_CASE("a call waits for its callee's new link, which a busy host is slow to make") {
  TunnelWorld world(some_seeds());
  world.start();
  Program far(world, world.servers[0]);
  retire_links_while_hosts_pause(world);
  Program near(world, world.clients[0]);
  world.fabric.after(5s, [&] { world.scheduler.set_paused("library", false); });
  CmProgram client(near);
  CmProgram server(far);
  establish(client, server);
  CHECK(near.warnings() == "");
}

TEST_CASE("a call waits for its callee's first link to an engine that has taken over") {
  TunnelWorld world(some_seeds());
  world.inherited.routes = {{.name = world.route().name}};
  world.start();
  Program near(world, world.clients[0]);
  CmProgram client(near);
  client.dial(address_of(server_address(0), service));
  world.run_for(5s);
  Program far(world, world.servers[0]);
  CmProgram server(far);
  server.listen();
  CHECK(server.next().event == RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_CASE("the RNR count that a server accepts with governs its client's sends") {
  TunnelWorld world(some_seeds());
  world.start();
  Program near(world, world.clients[0]);
  Program far(world, world.servers[0]);
  CmProgram client(near);
  CmProgram server(far);
  establish(client, server, 0);
  REQUIRE(client.qp.post(IBV_WR_SEND, 100, server.qp) == 0);
  CHECK(client.qp.outcome() == Outcome(1, IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST_CASE("a call is rejected as a direct connect would be") {
  constexpr int no_listener = 8;
  constexpr int by_application = 28;
  TunnelWorld world(some_seeds());
  world.start();
  {
    Program near(world, world.clients[0]);
    Program far(world, world.servers[0]);
    CmProgram client(near);
    CmProgram server(far);
    SECTION("by its server") {
      server.listen();
      client.dial(address_of(server_address(0), service));
      REQUIRE(server.next().event == RDMA_CM_EVENT_CONNECT_REQUEST);
      server.id.reject(std::as_bytes(std::span("busy")));
      CHECK(client.next().status == by_application);
      CHECK(client.data == "busy");
    }
    SECTION("for want of a listener") {
      client.dial(address_of(server_address(0), service));
      CHECK(client.next().status == no_listener);
      CHECK(client.data == "");
    }
    SECTION("and never reaches a host that is not in the job") {
      client.dial(address_of(server_address(1), server_port));
      CHECK(client.next().status == no_listener);
      CHECK(world.servers[1].requests_seen() == 0);
      CHECK_THAT(near.warnings(), ContainsSubstring("runs under ibrelay exec"));
    }
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a call to a denied host names the rule, in the log and to its caller") {
  TunnelWorld world;
  world.route().deny = {config::parse_subnet(server_address(1))};
  world.start();
  Program near(world, world.clients[0]);
  CmProgram client(near);
  client.dial(address_of(server_address(1), service));
  CHECK(client.next().event == RDMA_CM_EVENT_REJECTED);
  const std::string rule = "deny lists " + server_address(1) + "/32";
  CHECK_THAT(near.warnings(), ContainsSubstring(rule));
  CHECK_THAT(world.logged("connection rejected").at(0).field("detail"), ContainsSubstring(rule));
}

}  // namespace ibrelay::model
