// GIDs in place of IP addresses, on either side.

#include "scenarios/scenario.hpp"

namespace ibrelay::model {
namespace {

/// Returns the host for clients to dial.
std::string listen_natively(World& world, const std::string& partition = "") {
  std::string host = native_address_of(world.front) + partition;
  world.route().listen = endpoint_of(host, first_route_port);
  return host;
}

void dial_natively(World& world, const std::string& partition = "") {
  const std::string server = native_address_of(world.servers.front().port()) + partition;
  world.start_listening(0, server);
  world.route().backends = {
      {"native", endpoint_of(server, server_port), endpoint_of(native_address_of(world.back))}};
}

Script greeting_of(std::size_t length) {
  Script script = sending(2);
  script.manners.greeting.resize(92);
  script.manners.greeting.at(length - 1) = std::byte{1};
  return script;
}

}  // namespace

TEST_CASE("either side may have a GID, whatever the other has") {
  World world(each_seed());
  const auto [native_front, native_back] =
      GENERATE(std::pair(true, true), std::pair(true, false), std::pair(false, true));
  const std::string host = native_front ? listen_natively(world) : std::string(front_address);
  if (native_back) dial_natively(world);
  world.start();
  Conversation& talk = world.converse(sending(50), sending(50), {.host = host});
  await_whole(world, talk);
  CHECK((talk.server().remote_address().family() == AF_IB) == native_back);
  CHECK(world.finish() == "");
}

TEST_CASE("private data too long for the far side is rejected, unless the excess is padding") {
  World world(each_seed());
  const std::string host = listen_natively(world);
  const auto [length, native_back, fits] =
      GENERATE(std::tuple(std::size_t{52}, false, true), std::tuple(std::size_t{57}, false, false),
               std::tuple(std::size_t{92}, true, true));
  if (native_back) dial_natively(world);
  world.start();
  Conversation& talk =
      await_answer(world, world.converse(greeting_of(length), sending(2), {.host = host}));
  REQUIRE(talk.was_established() == fits);
  if (fits) CHECK(talk.server().greeting_heard().at(length - 1) == std::byte{1});
  CHECK(rejections(world, control::Reason::private_data_too_long) == (fits ? 0 : 1));
  CHECK(world.servers.front().requests_seen() == (fits ? 1 : 0));
  CHECK(world.finish() == "");
}

TEST_CASE("private data that a request to a GID would change is refused, not changed") {
  World world(each_seed());
  dial_natively(world);
  world.start();
  const auto [index, value, crosses] = GENERATE(table<std::size_t, int, bool>(
      {{0, 1, false}, {1, 0x40, false}, {1, 0x6f, false}, {1, 7, true}}));
  Script script{.manners = {Bytes(2)}};
  script.manners.greeting[index] = static_cast<std::byte>(value);
  CHECK(await_answer(world, world.converse(script)).was_established() == crosses);
  CHECK(rejections(world, control::Reason::private_data_unsupported) == (crosses ? 0 : 1));
  CHECK(world.finish() == "");
}

TEST_CASE("a partition key chooses the backend's partition, and keeps others from a listener") {
  World world(each_seed());
  for (Port* port :
       {&world.front, &world.back, &world.clients.front().port(), &world.servers.front().port()}) {
    port->partitions = {0xffff, 0x8001, 0x8002};
  }
  const std::string host = listen_natively(world, "/0x8001");
  dial_natively(world, "/0x8002");
  world.start();
  const bool member = GENERATE(false, true);
  const std::string dialled = member ? host : native_address_of(world.front);
  const Conversation& talk = try_connecting(world, {.host = dialled});
  REQUIRE(talk.was_established() == member);
  if (member) CHECK(talk.server().local_address().partition_key() == 0x8002);
  CHECK(world.finish() == "");
}

TEST_CASE("a device that refuses GIDs is named as the likely cause") {
  World world(1, {.device = {.af_ib = false}});
  listen_natively(world);
  world.launch();
  REQUIRE(world.run_until([&] { return world.has_stopped(); }));
  CHECK_THAT(world.relay().failure().value_or(""), ContainsSubstring("refuses GIDs"));
}

}  // namespace ibrelay::model
