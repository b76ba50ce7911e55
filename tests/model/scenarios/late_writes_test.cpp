// A host that gives up on a path repeats its writes on another, so none may arrive late on the
// first.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

Conversation& busy_mount(World& world) {
  world.config.routes.clear();
  world.add_route("nfs");
  world.start();
  Conversation& talk = world.store({.dialect = &nfs_dialect, .commands = 1'000'000, .depth = 4});
  REQUIRE(world.run_until([&] { return talk.client->received() > 8; }));
  return talk;
}

Duration lateness_of_last_request(const Conversation& talk) {
  REQUIRE(talk.client->has_ended());
  return talk.server_as<StorageServer>().last_request_at() - talk.client->ended_at();
}

}  // namespace

TEST_CASE("a relay that is frozen at any step forwards nothing for a host that has moved on") {
  const std::uint64_t steps = GENERATE(range<std::uint64_t>(0, 60));
  World world(steps + 1);
  Conversation& talk = busy_mount(world);
  world.scheduler.freeze_after(steps, 6s,
                               [&] { talk.client->leave(Peer::Departure::vanish, 100us); });
  CHECK(await_close(world, talk).field("reason") == "client_silent");
  CHECK(lateness_of_last_request(talk) < 1ms);
  CHECK(world.finish() == "");
}

TEST_CASE("a frozen relay goes on with a host that has waited, and loses nothing") {
  World world(each_seed());
  world.config.routes.clear();
  world.add_route("nfs");
  world.start();
  Conversation& talk = world.store({.dialect = &nfs_dialect, .commands = 200, .depth = 4});
  REQUIRE(world.run_until([&] { return talk.client->received() > 8; }));
  bool was_frozen = false;
  world.scheduler.freeze_after(world.fabric.random().index(60), 6s, [&] { was_frozen = true; });
  await_whole(world, talk);
  CHECK(was_frozen);
  CHECK(world.finish() == "");
}

TEST_CASE("the supervisor disconnects the server of a host that leaves a frozen engine") {
  World world(each_seed());
  world.supervised = true;
  Conversation& talk = busy_mount(world);
  world.scheduler.freeze_after(world.fabric.random().index(60), 6s, [&] { talk.client->leave(); });
  await_close(world, talk);
  CHECK(talk.server().status() == Status::disconnected);
  CHECK(talk.server().ended_at() - talk.client->ended_at() < 10ms);
  CHECK(world.finish() == "");
}

TEST_CASE("a staged server leg stops resending within four seconds") {
  World world(each_seed());
  const bool on_infiniband = GENERATE(false, true);
  if (on_infiniband) make_subnet(2, {&world.back, &world.servers[0].port()});
  const Conversation& talk = busy_mount(world);
  const auto resend_time = [](const ibv_qp_attr& qp) {
    return 4096ns * (1 << qp.timeout) * (qp.retry_cnt + 1);
  };
  CHECK(resend_time(world.attributes_towards(talk.server())) < 4s);
  CHECK(world.attributes_towards(talk.server()).retry_cnt == 6);
  CHECK(resend_time(world.attributes_towards(*talk.client)) > 7s);

  // With both links cut, the relay cannot hear the host leave.
  for (Port* port : {&world.front, &world.back}) world.fabric.set_cut(*port, true);
  talk.client->leave(Peer::Departure::vanish);
  world.run_for(5s);
  world.fabric.set_cut(world.back, false);
  await_close(world, talk);
  CHECK(lateness_of_last_request(talk) < 1ms);
  world.fabric.set_cut(world.front, false);
  CHECK(world.finish() == "");
}

}  // namespace ibrelay::model
