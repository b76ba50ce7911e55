#include "cm/multiplexer.hpp"

#include "base/os/child.hpp"
#include "cm/handshake.hpp"
#include "cm/remote_manager.hpp"
#include "support/catch.hpp"

namespace ibrelay::cm {
namespace {

template <typename Kind, typename Messages>
std::vector<Kind> only(const Messages& messages) {
  std::vector<Kind> found;
  for (const auto& message : messages) {
    if (const auto* kind = std::get_if<Kind>(&message)) found.push_back(*kind);
  }
  return found;
}

struct ScriptedManager final : Service {
  void send(const Command& command) override { commands.push_back(command); }
  std::optional<Event> receive() override {
    if (events.empty()) return std::nullopt;
    const Event event = events.front();
    events.pop_front();
    return event;
  }
  [[nodiscard]] int fd() const override { return silent.fd(); }
  [[nodiscard]] os::TimePoint due() const override { return os::never; }

  std::vector<Command> commands;
  std::deque<Event> events;
  os::Wakeup silent;
};

struct Exchange {
  std::unique_ptr<RemoteManager> add_engine(Multiplexer::EngineId id) {
    auto [ours, theirs] = os::socket_pair(SOCK_SEQPACKET);
    multiplexer.connect(id, std::move(ours));
    return std::make_unique<RemoteManager>(std::move(theirs), clock);
  }
  void settle() {
    while (multiplexer.turn(clock) == os::at_once) continue;
  }
  void request(std::uint64_t connection) {
    manager.events.emplace_back(Requested{{connection}});
    settle();
  }
  std::vector<Event> received_by(RemoteManager& engine) {
    std::vector<Event> events;
    for (settle(); const auto event = engine.receive(); settle()) events.push_back(*event);
    return events;
  }

  os::SteadyClock clock;
  ScriptedManager manager;
  Multiplexer multiplexer{manager};
};

ListenPoint point(std::uint16_t port) { return {*Address::from_numeric("192.0.2.1", port)}; }

}  // namespace

TEST_CASE_METHOD(Exchange, "an old engine keeps its legs, and hears it is old after its requests") {
  const auto old = add_engine(1);
  const auto next = add_engine(2);
  REQUIRE(multiplexer.promote(1, {}));
  request(10);
  REQUIRE(multiplexer.promote(2, {}));
  request(11);
  manager.events = {Disconnected{{10}}, Established{{11}}};

  const std::vector<Event> received = received_by(*old);
  REQUIRE(received.size() == 3);
  CHECK(std::get<Requested>(received[0]).leg.connection == 10);
  CHECK(std::holds_alternative<Superseded>(received[1]));
  CHECK(std::get<Disconnected>(received[2]).leg.connection == 10);
  const std::vector<Event> others = received_by(*next);
  REQUIRE(others.size() == 2);
  CHECK(std::get<Requested>(others[0]).leg.connection == 11);
}

TEST_CASE_METHOD(Exchange, "a listener closes only when the engine in charge does not want it") {
  const auto old = add_engine(1);
  REQUIRE(multiplexer.promote(1, {}));
  old->send(Listen{point(1)});
  old->send(Listen{point(2)});
  settle();

  auto failing = add_engine(2);
  failing->send(Listen{point(1)});
  failing->send(Listen{point(3)});
  failing.reset();
  CHECK_FALSE(multiplexer.promote(2, {}));
  settle();
  REQUIRE(only<Unlisten>(manager.commands).size() == 1);
  CHECK(only<Unlisten>(manager.commands).back().point == point(3));

  const auto next = add_engine(3);
  next->send(Listen{point(1)});
  REQUIRE(multiplexer.promote(3, {}));
  old->send(Unlisten{point(1)});
  settle();
  REQUIRE(only<Unlisten>(manager.commands).size() == 2);
  CHECK(only<Unlisten>(manager.commands).back().point == point(2));
}

TEST_CASE_METHOD(Exchange, "a dead engine's legs are closed, and new clients wait for the next") {
  auto doomed = add_engine(1);
  REQUIRE(multiplexer.promote(1, {}));
  doomed->send(Listen{point(1)});
  request(10);
  doomed->send(Resolve{{10, 1}});
  received_by(*doomed);
  doomed.reset();
  settle();
  CHECK(only<Close>(manager.commands).size() == 2);
  CHECK(only<Unlisten>(manager.commands).empty());

  for (std::uint64_t count = 0; count <= Multiplexer::max_waiting; ++count) request(100 + count);
  CHECK(only<Close>(manager.commands).size() == 3);
  const auto next = add_engine(2);
  REQUIRE(multiplexer.promote(2, {}));
  // Far more than a socket holds.
  const std::vector<Requested> requests = only<Requested>(received_by(*next));
  REQUIRE(requests.size() == Multiplexer::max_waiting);
  CHECK(std::ranges::is_sorted(requests, {}, &Requested::leg));
}

TEST_CASE("an engine stops when its supervisor has gone") {
  const os::SteadyClock clock;
  RemoteManager manager(os::socket_pair(SOCK_SEQPACKET).first, clock);
  CHECK_THROWS_WITH(manager.receive(), ContainsSubstring("the supervisor has gone"));
}

TEST_CASE("the handshake tells a compatible engine from a silent, dead or different one") {
  auto [ours, theirs] = os::socket_pair(SOCK_SEQPACKET);
  const auto await = [&socket = ours] { return await_handshake(socket.get(), {}); };
  CHECK_THROWS_WITH(await(), ContainsSubstring("said nothing"));
  send_handshake(theirs.get());
  CHECK(await());
  const std::array<std::uint32_t, 3> other_layout{link_version, 1, 1};
  REQUIRE(::send(theirs.get(), &other_layout, sizeof(other_layout), 0) > 0);
  CHECK_THROWS_WITH(await(),
                    ContainsSubstring("incompatible") && ContainsSubstring("another layout"));
  theirs = {};
  CHECK_FALSE(await());
}

}  // namespace ibrelay::cm
