#pragma once

#include "support/catch.hpp"
#include "world/world.hpp"

// Shorthand for the scenarios. Each is deterministic: run it again by name to replay it, with
// IBRELAY_MODEL_TRACE=1 to see every event.
namespace ibrelay::model {

using Disconnect = Script::Disconnect;
using Status = Peer::Status;

/// Repeats the test, so that it meets each quirk of a device and several interleavings.
inline std::uint64_t each_seed() { return GENERATE(range<std::uint64_t>(1, 9)); }

inline Script sending(std::uint32_t count, Disconnect reason = Disconnect::stay) {
  return {.sends = {.count = count}, .reason = reason};
}

/// It keeps a connection in use for `duration`, with a message every 10 ms.
inline Script ticking(Duration duration) {
  return {
      .sends = {.count = static_cast<std::uint32_t>(duration / 10ms)}, .depth = 1, .pause = 10ms};
}

/// It takes one message, and then no more for `stall`.
inline Script stalling(Duration stall, std::uint32_t sends = 0) {
  return {.sends = {.count = sends}, .stall = stall, .manners = {.receives = 1}};
}

/// Waits until it is established or refused.
inline Conversation& await_answer(World& world, Conversation& talk) {
  REQUIRE(world.run_until([&] { return talk.was_established() || talk.client->has_ended(); }));
  return talk;
}

inline Conversation& try_connecting(World& world, const Dialling& dialling = {}) {
  return await_answer(world, world.converse(sending(2), sending(2), dialling));
}

/// A connection that has carried two messages each way, and stays.
inline Conversation& connected(World& world, const Dialling& dialling = {}) {
  Conversation& talk = try_connecting(world, dialling);
  REQUIRE(talk.was_established());
  REQUIRE(world.run_until([&] { return talk.is_whole(); }));
  return talk;
}

inline const LogLine& await_close(World& world, const Conversation& talk, Duration limit = 120s) {
  REQUIRE(world.eventually([&] { return world.is_closed(talk); }, limit));
  return world.close_of(talk);
}

inline void await_whole(World& world, const Conversation& talk) {
  REQUIRE(world.run_until([&] { return talk.is_whole(); }));
}

inline std::uint64_t rejections(const World& world, control::Reason reason) {
  std::uint64_t count = 0;
  for (control::RouteStatus& route : world.status().routes) count += route.rejections[reason];
  return count;
}

inline std::size_t server_of(const World& world, const Conversation& talk) {
  std::size_t index = 0;
  while (&world.servers.at(index) != &talk.server().machine()) ++index;
  return index;
}

}  // namespace ibrelay::model
