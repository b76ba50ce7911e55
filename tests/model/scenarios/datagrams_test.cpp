// Datagram flows and multicast bridges.

#include <list>

#include "kinds/bridge/settings.hpp"
#include "kinds/datagrams/settings.hpp"
#include "scenarios/scenario.hpp"
#include "support/datagram_socket.hpp"

namespace ibrelay::model {
namespace {

using test::DatagramSocket;
using Texts = std::vector<std::string>;

constexpr std::string_view group = "239.1.1.1";

struct DatagramWorld : World {
  DatagramWorld() : World(each_seed(), {.clients = 2}) {
    config.routes.clear();
    add_route("datagrams");
  }

  kinds::datagrams::Settings& flows() {
    return route().kind_settings.as<kinds::datagrams::Settings>();
  }
  DatagramSocket& socket_on(const Machine& machine) {
    const OnHost on(machine.host());
    return sockets.emplace_back();
  }
  void settle(Duration duration = 20ms) {
    for (int count = 0; count < 20; ++count) {
      run_for(duration / 20);
      for (DatagramSocket& socket : sockets) socket.step();
    }
  }
  DatagramSocket& serve(bool rejects = false) {
    DatagramSocket& server = socket_on(servers.front());
    server.serve(address_of(server_address(0), server_port), "welcome", rejects);
    return server;
  }
  DatagramSocket& look_up(std::size_t client = 0) {
    DatagramSocket& socket = socket_on(clients.front());
    socket.look_up(address_of(front_address, first_route_port), "hello",
                   address_of(client_address(client)));
    settle(100ms);
    return socket;
  }
  DatagramSocket& join(const Machine& machine, const std::string& own) {
    DatagramSocket& member = socket_on(machine);
    member.join(address_of(own), address_of(group));
    settle();
    REQUIRE(member.is_ready);
    return member;
  }
  void configure_bridge(bool both_ways) {
    route() = config::route_of("datagrams", endpoint_of(group));
    route().name = "bridge";
    route().window = 8;
    route().kind_settings.as<kinds::bridge::Settings>() = {endpoint_of(front_address), both_ways};
    route().backends = {{"far", endpoint_of(group), endpoint_of(back_address)}};
  }
  void start_bridge(bool both_ways) {
    configure_bridge(both_ways);
    start();
  }
  void say(DatagramSocket& socket, const std::string& text) {
    socket.send(socket.peer, text);
    settle();
  }
  std::uint64_t drops(std::string_view cause) { return status().routes.at(0).totals.drops[cause]; }

  std::list<DatagramSocket> sockets;
};

Texts heard_by(const DatagramSocket& socket) {
  Texts texts;
  for (const DatagramSocket::Datagram& datagram : socket.inbox) texts.push_back(datagram.text);
  return texts;
}

}  // namespace

TEST_CASE("each client has its own flow, so replies reach the right one") {
  DatagramWorld world;
  DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& one = world.look_up();
  DatagramSocket& two = world.look_up();
  REQUIRE((one.is_ready && two.is_ready));
  CHECK(server.greeting_heard == "hello");
  CHECK(one.greeting_heard == "welcome");

  const std::string largest(4096, 'x');
  world.say(one, "");
  world.say(two, largest);
  REQUIRE(heard_by(server) == Texts{"", largest});
  server.send(server.inbox[1].sender, "for two");
  server.send(server.inbox[0].sender, "for one");
  world.settle();
  CHECK(heard_by(one) == Texts{"for one"});
  CHECK(heard_by(two) == Texts{"for two"});
  CHECK(world.finish() == "");
}

TEST_CASE("a refused lookup passes through with its private data") {
  DatagramWorld world;
  world.serve(/*rejects=*/true);
  world.start();
  const DatagramSocket& client = world.look_up();
  CHECK(client.is_refused);
  CHECK(client.greeting_heard == "welcome");
  CHECK(rejections(world, control::Reason::backend_rejected) == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("immediate data is translated only if asked, and only if it names the sender's QP") {
  DatagramWorld world;
  const bool translates = world.flows().translate_immediate = GENERATE(false, true);
  const DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& client = world.look_up();
  client.send(client.peer, "own", client.qp_number());
  client.send(client.peer, "other", 0xabcdef01);
  world.say(client, "none");
  REQUIRE(server.inbox.size() == 3);
  CHECK(server.inbox[0].immediate ==
        (translates ? server.inbox[0].sender.qp_number : client.qp_number()));
  CHECK(server.inbox[1].immediate == 0xabcdef01U);
  CHECK_FALSE(server.inbox[2].immediate);
  CHECK(world.finish() == "");
}

TEST_CASE("datagrams from a stranger, or too large for the far port, are dropped and counted") {
  DatagramWorld world;
  world.back.device->spec.mtu = IBV_MTU_1024;
  const DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& client = world.look_up(0);
  DatagramSocket& neighbour = world.look_up(0);
  DatagramSocket& stranger = world.look_up(1);
  stranger.peer.qp_number = neighbour.peer.qp_number = client.peer.qp_number;
  world.say(stranger, "first, but from another address");
  world.say(client, std::string(1025, 'x'));
  world.say(neighbour, "from another QP");
  world.say(client, std::string(1024, 'x'));
  CHECK(heard_by(server) == Texts{std::string(1024, 'x')});
  CHECK(world.drops("stranger") == 2);
  CHECK(world.drops("too_large") == 1);
  CHECK(world.finish() == "");
}

TEST_CASE(
    "on InfiniBand, a flow's first sender must be on the port that has the client's address") {
  DatagramWorld world;
  const Machine& other =
      world.clients.emplace_back(world.fabric, DeviceSpec{"other"}, "198.18.2.1");
  make_subnet(1, {&world.front, &world.clients.front().port(), &other.port()});
  const DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& client = world.look_up(0);
  DatagramSocket& stranger = world.socket_on(other);
  stranger.look_up(address_of(front_address, first_route_port));
  world.settle(100ms);
  stranger.peer.qp_number = client.peer.qp_number;
  world.say(stranger, "first, but from another port");
  world.say(client, "second");
  CHECK(heard_by(server) == Texts{"second"});
  CHECK(world.drops("stranger") == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("flows are bounded, and only idle ones expire") {
  DatagramWorld world;
  world.route().max_connections = 2;
  world.flows().idle_timeout = 4s;
  const DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& busy = world.look_up();
  world.look_up();
  CHECK(world.look_up().is_refused);
  for (int second = 0; second < 8; ++second) {
    world.say(busy, "tick");
    world.settle(1s);
  }
  CHECK(server.inbox.size() == 8);
  CHECK(world.status().routes.at(0).closes[control::Reason::idle] == 1);
  CHECK(world.look_up().is_ready);
  CHECK(world.finish() == "");
}

TEST_CASE("a late reply to an expired flow reaches no later client, though QP numbers are reused") {
  DatagramWorld world;
  world.flows().idle_timeout = 1s;
  DatagramSocket& server = world.serve();
  world.start();
  world.say(world.look_up(0), "a slow question");
  world.settle(3s);
  REQUIRE(world.status().connections.empty());

  // Whichever leg's number the driver would hand out next, one of these would get it.
  std::vector<DatagramSocket*> later{&world.look_up(1), &world.look_up(1)};
  for (DatagramSocket* client : later) world.say(*client, "hello");
  server.send(server.inbox.at(0).sender, "a private answer");
  world.settle();
  for (const DatagramSocket* client : later) CHECK(heard_by(*client).empty());
  CHECK(heard_by(server).size() == 3);

  world.settle(3s);
  CHECK(world.fabric.queue_pairs(world.host).size() == 6);
  CHECK(world.status().used.connections == 0);
  CHECK(world.status().used.memory != 0);
  world.settle(60s);
  CHECK(world.fabric.queue_pairs(world.host).empty());
  CHECK(world.status().used.memory == 0);
  CHECK(world.finish() == "");
}

TEST_CASE("an expired flow's QPs do not hold up the removal of a device") {
  DatagramWorld world;
  world.flows().idle_timeout = 1s;
  world.serve();
  world.start();
  world.say(world.look_up(), "once");
  world.settle(GENERATE(0s, 3s));
  world.fabric.remove_device(*world.back.device);
  world.settle(5s);
  CHECK(world.fabric.queue_pairs(world.host).size() == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("what reaches a flow from the servers' side before its client has sent is dropped") {
  DatagramWorld world;
  DatagramSocket& server = world.serve();
  world.start();
  world.say(world.look_up(0), "shows the way to the relay");
  const std::vector<ibv_qp*> before = world.fabric.queue_pairs(world.host);
  DatagramSocket& client = world.look_up(1);
  auto target = server.inbox.at(0).sender;
  for (const ibv_qp* qp : world.fabric.queue_pairs(world.host)) {
    const bool is_new = std::ranges::count(before, qp) == 0;
    if (is_new && qp->qp_num != client.peer.qp_number) target.qp_number = qp->qp_num;
  }
  server.send(target, "meant for a process that has gone");
  world.settle();
  world.say(client, "hello");
  CHECK(heard_by(client).empty());
  CHECK(world.drops("stranger") == 1);
  CHECK(world.finish() == "");
}

TEST_CASE("a burst beyond a flow's window overruns nothing, and the flow goes on") {
  DatagramWorld world;
  const DatagramSocket& server = world.serve();
  world.start();
  DatagramSocket& client = world.look_up();
  world.scheduler.set_paused("w-", true);
  while (client.can_send()) client.send(client.peer, "burst");
  world.settle();
  world.scheduler.set_paused("w-", false);
  world.settle();
  world.say(client, "after");
  CHECK(server.inbox.size() == world.route().window + 1);
  CHECK(server.inbox.back().text == "after");
  CHECK(world.finish() == "");
}

TEST_CASE("a bridge carries a group one way or both, and never repeats its own traffic") {
  DatagramWorld world;
  const bool both_ways = GENERATE(false, true);
  world.start_bridge(both_ways);
  DatagramSocket& near = world.join(world.clients.front(), client_address(0));
  DatagramSocket& far = world.join(world.servers.front(), server_address(0));
  world.say(near, "out");
  world.say(far, "back");
  world.settle(1s);
  // A member hears itself too.
  CHECK(heard_by(far) == Texts{"out", "back"});
  CHECK(heard_by(near) == (both_ways ? Texts{"out", "back"} : Texts{"out"}));
  CHECK(world.drops("looped") == (both_ways ? 2 : 0));
  CHECK(world.finish() == "");
}

TEST_CASE("a relay that starts with a bridge drained is ready for its other routes") {
  DatagramWorld world;
  world.configure_bridge(/*both_ways=*/true);
  world.add_route("messages");
  world.launch();
  world.relay().drains().drain({.route = "bridge"}, std::nullopt);
  world.settle(10s);
  CHECK_FALSE(world.status().routes.at(0).listening);
  CHECK(world.status().ready);
}

TEST_CASE("a bridge comes back with its address or its device") {
  DatagramWorld world;
  world.start_bridge(/*both_ways=*/true);
  DatagramSocket& near = world.join(world.clients.front(), client_address(0));
  const DatagramSocket& far = world.join(world.servers.front(), server_address(0));
  const bool whole_device = GENERATE(false, true);
  whole_device ? world.fabric.remove_device(*world.back.device)
               : world.fabric.remove_address(world.back, back_address);
  world.settle(10s);
  CHECK_FALSE(world.status().ready);
  whole_device ? world.fabric.restore_device(*world.back.device)
               : world.fabric.add_address(world.back, back_address);
  world.settle(10s);
  CHECK(world.status().ready);
  world.say(near, "again");
  CHECK(heard_by(far) == Texts{"again"});
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
