// Limits on a tunnel's traffic, on the model's clock.

#include "config/addresses.hpp"
#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

/// How long `count` requests take, with the send queue kept full.
Duration time_requests(TunnelWorld& world, TestQp& from, const TestQp& to, ibv_wr_opcode opcode,
                       std::uint32_t length, std::uint32_t count) {
  const Time began = world.fabric.now();
  for (std::uint32_t posted = 0, completed = 0; completed < count; ++completed) {
    for (; posted < std::min(count, completed + TestQp::depth); ++posted) {
      REQUIRE(from.post(opcode, length, to) == 0);
    }
    // Short waits, since a long one sees its completion late.
    std::optional<ibv_wc> completion;
    while (!completion && world.fabric.now() < began + 10s)
      completion = from.completion_within(1ms);
    REQUIRE((completion && completion->status == IBV_WC_SUCCESS));
  }
  return world.fabric.now() - began;
}

void check_takes_a_second(Duration taken) {
  CAPTURE(taken.count());
  CHECK(std::abs(os::in_seconds(taken) - 1) <= 0.05);
}

}  // namespace

TEST_CASE("a tunnel's max_rate counts a request once, however many pieces it has") {
  TunnelWorld world(1);
  world.route().rate_limits.max_rate = 200;
  world.start();
  Couple couple(world);
  couple.open();
  const std::uint32_t length = GENERATE(8U, 65536U);
  check_takes_a_second(
      time_requests(world, couple.client, couple.server, IBV_WR_RDMA_WRITE, length, 200));
}

TEST_CASE("a tunnel's max_bandwidth spreads one long transfer, whichever host asks for it") {
  constexpr std::uint32_t size = 1 << 20;
  TunnelWorld world(1);
  world.route().rate_limits.max_bandwidth_per_client = size;
  world.start();
  Couple couple(world, IBV_QPT_RC, size);
  couple.open();
  const bool writes = GENERATE(true, false);
  const bool client_asks = GENERATE(true, false);
  TestQp& from = client_asks ? couple.client : couple.server;
  TestQp& to = client_asks ? couple.server : couple.client;
  std::ranges::generate((writes ? from : to).memory, [&] { return world.fabric.random().next(); });
  check_takes_a_second(
      time_requests(world, from, to, writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, size, 1));
  CHECK((from.memory == to.memory));
}

TEST_CASE("a reload sets and lifts a limit on a tunnel's open QPs") {
  TunnelWorld world(some_seeds());
  world.start();
  {
    Couple couple(world);
    couple.open();
    const auto time_under = [&](std::optional<std::uint64_t> rate) {
      world.route().rate_limits.max_rate = rate;
      REQUIRE(world.reload().error.empty());
      return time_requests(world, couple.client, couple.server, IBV_WR_RDMA_WRITE, 8, 500);
    };
    check_takes_a_second(time_under(500));
    CHECK(world.status().routes[0].totals.throttle_waits > 0);
    CHECK(time_under(std::nullopt) < 100ms);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("a command limits the open QPs of a host on a tunnel's first fabric") {
  TunnelWorld world(1);
  world.start();
  Couple couple(world);
  couple.open();
  control::RuntimeLimits& limits = world.relay().runtime_limits();
  const auto limit = [&](const std::string& host) {
    return limits.set({{.clients = {config::parse_subnet(host)}, .max_rate = 500}}).held;
  };
  const auto time_writes = [&] {
    return time_requests(world, couple.client, couple.server, IBV_WR_RDMA_WRITE, 8, 500);
  };
  CHECK(limit(server_address(0)) == 0);
  CHECK(time_writes() < 100ms);
  CHECK(limit(client_address(0)) == 1);
  check_takes_a_second(time_writes());
  CHECK(limits.clear("", {}));
  CHECK(time_writes() < 100ms);
}

TEST_CASE("a planned close finishes a tunnel's waiting requests at once") {
  TunnelWorld world(some_seeds());
  world.route().rate_limits.max_rate = 1;
  world.start();
  Couple couple(world);
  couple.open();
  for (int count = 0; count < 4; ++count) {
    REQUIRE(couple.client.post(IBV_WR_RDMA_WRITE, 8, couple.server) == 0);
  }
  CHECK_FALSE(couple.client.completion_within(500ms));
  const Time stopped = world.fabric.now();
  world.relay().stop();
  for (int count = 0; count < 4; ++count) CHECK(couple.client.next().status == IBV_WC_SUCCESS);
  CHECK(world.fabric.now() - stopped < 400ms);
}

}  // namespace ibrelay::model
