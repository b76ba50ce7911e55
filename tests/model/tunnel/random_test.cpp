// The seeded program of support/random_plan.hpp, directly and through the tunnel.

#include <cstdlib>

#include "tunnel/test_qp.hpp"

namespace ibrelay::model {
namespace {

using random_verbs::Fault;
using random_verbs::Plan;
using random_verbs::Round;
using Reports = std::array<std::string, 2>;

std::uint64_t seeds_wanted() {
  const char* wanted = std::getenv("IBRELAY_MODEL_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : 48;
}

struct Rounds {
  Rounds(const Plan& plan, const random_verbs::Port& one, const random_verbs::Port& other)
      : first(one, plan, 0), second(other, plan, 1) {
    first.connect(second.card());
    second.connect(first.card());
    first.begin();
    second.begin();
  }
  bool step() {
    const bool first_is_done = first.step();
    return second.step() && first_is_done;
  }
  /// Returns false if no request completes for `patience`.
  bool finish(World& world, Duration patience = 300s) {
    const auto completions = [this] { return first.sends().size() + second.sends().size(); };
    while (!step()) {
      const std::size_t before = completions();
      if (!world.eventually([&] { return step() || completions() != before; }, patience))
        return false;
    }
    return true;
  }

  Round first;
  Round second;
};

Reports play(TunnelWorld& world, const Plan& plan, const random_verbs::Port& one,
             const random_verbs::Port& other) {
  Rounds rounds(plan, one, other);
  const bool has_ended = rounds.finish(world);
  Reports reports{rounds.first.report(), rounds.second.report()};
  CAPTURE(reports[0], reports[1]);
  REQUIRE(has_ended);
  return reports;
}

Reports play_directly(TunnelWorld& world, const Plan& plan) {
  random_verbs::Verbs plain;
  using Open = Owner<ibv_context, ibv_close_device>;
  const Open one(ibv_open_device(world.servers[0].port().device), "open");
  const Open other(ibv_open_device(world.servers[1].port().device), "open");
  Reports reports = play(world, plan, {plain, one.get()}, {plain, other.get()});
  // The model objects to a wrong local key. The library keeps one from ever reaching a device.
  if (plan.fault == Fault::wrong_local_key) REQUIRE(world.fabric.take_violations().size() == 1);
  return reports;
}

/// Successes, then at most one failure, then only flushes.
void check_order(const std::vector<ibv_wc>& sends) {
  const auto failed =
      std::ranges::find_if(sends, [](const ibv_wc& each) { return each.status != IBV_WC_SUCCESS; });
  if (failed == sends.end()) return;
  CHECK(failed->status == IBV_WC_RETRY_EXC_ERR);
  for (auto later = failed + 1; later != sends.end(); ++later) {
    CHECK(later->status == IBV_WC_WR_FLUSH_ERR);
    CHECK(later->wr_id == (later - 1)->wr_id + 1);
  }
}

/// Every message up to the last successful completion must be with the peer.
void check_delivery(const random_verbs::Side& planned, const Round& sender, const Round& receiver) {
  const auto succeeded = [](const ibv_wc& each) { return each.status == IBV_WC_SUCCESS; };
  std::uint64_t confirmed = 0;
  for (const ibv_wc& each : sender.sends())
    confirmed = succeeded(each) ? each.wr_id + 1 : confirmed;
  const auto messages =
      std::ranges::count_if(std::span(planned.requests).first(confirmed), [](const auto& request) {
        return !wire::is_divisible(request.opcode) && !wire::is_atomic(request.opcode);
      });
  CHECK(std::ranges::count_if(receiver.receives(), succeeded) >= messages);
}

}  // namespace

TEST_CASE("random operations give through the tunnel what they give directly", "[random]") {
  const LinkLayers layers = each_pair_of_link_layers();
  const std::uint64_t seed = GENERATE(range<std::uint64_t>(0, seeds_wanted())) + 1;
  CAPTURE(layers.front_is_infiniband, layers.back_is_infiniband, seed);
  TunnelWorld world(seed, layers);
  world.fabric.timing().wire = world.fabric.random().pick({2us, 50us});
  world.fabric.timing().acknowledgement = world.fabric.random().pick({4us, 300us});
  world.route().window = world.fabric.random().pick({1U, 8U, 128U});
  world.start();
  {
    const Plan plan(seed);
    const Reports direct = play_directly(world, plan);
    Program client(world, world.clients[0]);
    Program server(world, world.servers[0]);
    Program neighbour(world, world.servers[1]);
    if (plan.fault != Fault::wrong_local_key) {
      CHECK(play(world, plan, server.port(), neighbour.port()) == direct);
      CHECK(world.status().routes[0].totals.from.server.received == 0);
    }
    CHECK(play(world, plan, client.port(), server.port()) == direct);
    CHECK(play(world, plan, server.port(), client.port()) == direct);
  }
  CHECK(world.finish() == "");
}

TEST_CASE("whatever dies during random operations, each completes, and truly", "[random]") {
  enum class Blow : std::uint8_t { front_cut, both_cut, server_cut, stop, device_removed, close };
  const std::uint64_t seed = 2 * GENERATE(range<std::uint64_t>(0, 2 * seeds_wanted()));
  const auto blow = static_cast<Blow>(seed / 2 % 6);
  CAPTURE(seed);
  TunnelWorld world(seed);
  world.start();
  {
    const Plan plan(seed);
    Program client(world, world.clients[0]);
    Program server(world, world.servers[0]);
    Rounds rounds(plan, client.port(), server.port());
    for (auto steps = world.fabric.random().between(0, 150); steps != 0; --steps) {
      rounds.step();
      world.run_for(20us);
    }
    if (blow == Blow::front_cut || blow == Blow::both_cut) world.fabric.set_cut(world.front, true);
    if (blow == Blow::both_cut) world.fabric.set_cut(world.back, true);
    if (blow == Blow::server_cut) world.fabric.set_cut(world.servers[0].port(), true);
    if (blow == Blow::stop) world.relay().stop();
    if (blow == Blow::device_removed) world.fabric.remove_device(*world.back.device);
    if (blow == Blow::close) world.relay().close(world.status().connections.back().id);
    REQUIRE(rounds.finish(world));
    for (Round* round : {&rounds.first, &rounds.second}) {
      round->report();
      check_order(round->sends());
    }
    check_delivery(plan.sides[0], rounds.first, rounds.second);
    check_delivery(plan.sides[1], rounds.second, rounds.first);
  }
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
