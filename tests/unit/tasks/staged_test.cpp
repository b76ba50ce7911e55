// StagedConnection against peers that break the rules, and while it winds down.

#include "obedient_adapter.hpp"
#include "support/catch.hpp"

namespace ibrelay::worker::testing {
namespace {

using protocols::Region;
using protocols::Reply;
using protocols::Request;

constexpr protocols::Shape small{.request_slots = 6,
                                 .request_size = sizeof(Call),
                                 .reply_slots = 6,
                                 .reply_size = sizeof(Answer),
                                 .max_requests = 4,
                                 .max_regions = 3,
                                 .staging_size = 4096};

Region pulled(std::uint32_t length) { return {0x1000, 7, length, /*pull=*/true}; }
Region pushed(std::uint32_t length) { return {0x9000, 8, length, /*pull=*/false}; }

Call call(std::uint32_t id, std::initializer_list<Region> regions = {}) {
  Call made{{.action = Request::Action::track,
             .id = id,
             .region_count = static_cast<std::uint32_t>(regions.size())}};
  std::ranges::copy(regions, made.regions.begin());
  return made;
}

Call joining(Call first) {
  first.verdict.fused_with_next = true;
  return first;
}

Call background(std::uint32_t id) {
  Call made = call(id);
  made.verdict.background = true;
  return made;
}

Answer answer(std::uint32_t id, std::array<std::uint32_t, 4> push_lengths = {}) {
  return {{Reply::Action::finish, id}, push_lengths};
}

struct Peers {
  explicit Peers(const protocols::Shape& shape = small) : rig(shape, adapter) {}

  void send(const Call& message, unsigned wc_flags = 0) {
    REQUIRE(rig.arrive(Side::client, std::as_bytes(std::span(&message, 1)), wc_flags));
  }
  void send(const Answer& message, unsigned wc_flags = 0) {
    REQUIRE(rig.arrive(Side::server, std::as_bytes(std::span(&message, 1)), wc_flags));
  }
  /// Sends it, and lets both legs acknowledge what follows from it.
  template <typename Message>
  void exchange(const Message& message) {
    send(message);
    for (const Side side : both_sides) rig.acknowledge(side);
  }

  [[nodiscard]] std::vector<std::uint32_t> ids_at_server() const {
    std::vector<std::uint32_t> ids;
    for (const StagedRig::Posted& each : rig.posted(Side::server)) {
      ids.push_back(ObedientAdapter::read<Call>(each.message).verdict.id);
    }
    return ids;
  }

  /// Checks that this message is blamed on its sender, and that nothing is posted ever after.
  template <typename Message>
  void expect_refusal(const Message& message, const std::string& why, unsigned wc_flags = 0) {
    REQUIRE(rig.faults.empty());
    const std::size_t posts = count_posts();
    send(message, wc_flags);
    REQUIRE(rig.faults.size() == 1);
    CHECK(rig.faults[0].kind == Fault::Kind::protocol);
    CHECK(rig.faults[0].side == (std::is_same_v<Message, Call> ? Side::client : Side::server));
    CHECK_THAT(rig.faults[0].detail, ContainsSubstring(why));
    expect_silence(posts);
  }

  void expect_silence(std::size_t posts) {
    const std::size_t receives = rig.receives(Side::client);
    exchange(call(99, {pulled(64)}));
    exchange(answer(1));
    rig.order(Step::probe);
    CHECK(count_posts() == posts);
    CHECK(rig.receives(Side::client) == receives - 1);
  }

  [[nodiscard]] std::size_t count_posts() const {
    return rig.posted(Side::client).size() + rig.posted(Side::server).size();
  }

  ObedientAdapter adapter;
  StagedRig rig;
};

using Ids = std::vector<std::uint32_t>;

}  // namespace

TEST_CASE("a request is pulled before it is forwarded, and pushed before its reply") {
  Peers peers;
  peers.send(call(1, {pulled(100), pushed(200)}));
  const auto& to_client = peers.rig.posted(Side::client);
  REQUIRE(to_client.size() == 1);
  CHECK(to_client[0].request.opcode == IBV_WR_RDMA_READ);
  CHECK(peers.ids_at_server().empty());

  peers.rig.acknowledge(Side::client);
  const auto seen = ObedientAdapter::read<Call>(peers.rig.posted(Side::server).at(0).message);
  CHECK(seen.regions[1].key == StagedRig::staging_rkey);
  peers.exchange(answer(1, {0, 150}));
  REQUIRE(to_client.size() == 3);
  CHECK(to_client[1].request.opcode == IBV_WR_RDMA_WRITE);
  CHECK(to_client[1].request.wr.rdma.remote_addr == pushed(0).address);
  CHECK(reinterpret_cast<std::uintptr_t>(to_client[1].buffer.data()) == seen.regions[1].address);
  CHECK(to_client[1].buffer.size() == 150);
  CHECK(to_client[2].request.opcode == IBV_WR_SEND);
  CHECK(peers.rig.staging_in_use() == 0);
}

TEST_CASE("a reply invalidates the client's key only if the request asked for that") {
  Peers peers;
  Call asking = call(1, {pushed(64)});
  asking.regions[0].invalidate = true;
  peers.exchange(asking);
  peers.exchange(answer(1, {64}));
  CHECK(peers.rig.posted(Side::client).back().request.opcode == IBV_WR_SEND_WITH_INV);
  CHECK(peers.rig.posted(Side::client).back().request.invalidate_rkey == pushed(0).key);
  peers.exchange(call(2));
  peers.exchange(answer(2));
  CHECK(peers.rig.posted(Side::client).back().request.opcode == IBV_WR_SEND);
}

TEST_CASE("a bad request closes the connection") {
  Peers peers;
  peers.exchange(call(1));
  SECTION("immediate data") { peers.expect_refusal(call(2), "immediate data", IBV_WC_WITH_IMM); }
  SECTION("one that the adapter refuses") { peers.expect_refusal(Call{{.fault = "bad"}}, "bad"); }
  SECTION("one more than the depth") {
    for (std::uint32_t id = 2; id <= small.max_requests; ++id) peers.exchange(call(id));
    peers.expect_refusal(call(5), "more requests outstanding");
  }
  SECTION("too many regions") {
    peers.expect_refusal(call(2, {pulled(1), pulled(1), pulled(1), pulled(1)}), "too many regions");
  }
  SECTION("an outstanding id") { peers.expect_refusal(call(1), "already outstanding"); }
  SECTION("an empty region") { peers.expect_refusal(call(2, {pulled(1), pushed(0)}), "empty"); }
  SECTION("a region that wraps") {
    peers.expect_refusal(call(2, {{UINT64_MAX - 7, 1, 16, true}}), "wraps around");
  }
  SECTION("three joined together") {
    peers.exchange(joining(call(2)));
    peers.expect_refusal(joining(call(3)), "more than two");
  }
  SECTION("one byte more than staging") {
    peers.expect_refusal(call(2, {pulled(4097)}), "staging_size");
  }
  SECTION("regions that exceed staging only once they are aligned") {
    peers.expect_refusal(call(2, {pulled(1), pushed(4095)}), "staging_size");
  }
  SECTION("lengths whose sum overflows 32 bits") {
    peers.expect_refusal(call(2, {pulled(UINT32_MAX), pushed(65)}), "staging_size");
  }
  SECTION("a joined pair that exceeds staging") {
    peers.exchange(joining(call(2, {pulled(4096)})));
    peers.expect_refusal(call(3, {pulled(1)}), "staging_size");
  }
}

TEST_CASE("a bad reply closes the connection, and nothing is pushed") {
  Peers peers;
  peers.exchange(call(1, {pulled(64), pushed(64)}));
  SECTION("immediate data") { peers.expect_refusal(answer(1), "immediate data", IBV_WC_WITH_IMM); }
  SECTION("one that the adapter refuses") { peers.expect_refusal(Answer{{.fault = "bad"}}, "bad"); }
  SECTION("one that the adapter refuses once it sees the request") {
    peers.expect_refusal(Answer{{Reply::Action::finish, 1}, {0, 64}, "late"}, "late");
  }
  SECTION("an unknown id") { peers.expect_refusal(answer(2), "no outstanding request"); }
  SECTION("a second reply, before the first is acknowledged") {
    peers.send(answer(1));
    peers.expect_refusal(answer(1, {0, 64}), "no outstanding request");
  }
  SECTION("a reply to a request whose data is still being pulled") {
    peers.send(call(2, {pulled(64)}));
    peers.expect_refusal(answer(2), "no outstanding request");
  }
  SECTION("a reply to a request that waits for staging") {
    peers.exchange(call(2, {pushed(4096)}));
    peers.expect_refusal(answer(2, {4096}), "no outstanding request");
  }
  SECTION("a reply to a request that waits for its partner") {
    peers.exchange(joining(call(2, {pushed(64)})));
    peers.expect_refusal(answer(2, {64}), "no outstanding request");
  }
  SECTION("more than was offered") { peers.expect_refusal(answer(1, {0, 65}), "claims more"); }
  SECTION("a write to a region to read") { peers.expect_refusal(answer(1, {1, 0}), "claims more"); }
}

TEST_CASE("a message too long for its slot closes the connection") {
  Peers peers;
  const Side side = GENERATE(Side::client, Side::server);
  REQUIRE(peers.rig.arrive(side, std::vector<std::byte>(sizeof(Call) + 1)));
  REQUIRE(peers.rig.faults.size() == 1);
  CHECK(peers.rig.faults[0].side == side);
  CHECK(peers.rig.faults[0].kind == Fault::Kind::receive);
  peers.expect_silence(0);
}

TEST_CASE("a request whose key the client refuses never reaches the server") {
  Peers peers;
  peers.send(call(1, {pulled(64)}));
  peers.rig.fail_send(Side::client, IBV_WC_REM_ACCESS_ERR);
  REQUIRE(peers.rig.faults.size() == 1);
  CHECK(peers.rig.faults[0].kind == Fault::Kind::send);
  peers.expect_silence(1);
}

TEST_CASE(
    "a client that takes no replies is stopped by its lack of credit, and overfills nothing") {
  Peers peers;
  std::uint32_t answered = 0;
  // It uses one id over and over, as it may once the server has answered.
  for (; peers.rig.receives(Side::server) != 0; ++answered) {
    peers.send(call(1, {pushed(1), pushed(1), pushed(1)}));
    peers.rig.acknowledge(Side::server);
    if (peers.ids_at_server().size() == answered) break;
    peers.send(answer(1, {1, 1, 1}));
  }
  // The send queue has room for ten regions.
  CHECK(answered == 3);
  peers.rig.acknowledge(Side::client);
  CHECK(peers.ids_at_server().size() == 4);
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("staging is zeroed for a request that asks for it") {
  Peers peers;
  std::ranges::fill(peers.rig.staging(), std::byte{0xee});
  Call wary = call(1, {pushed(100)});
  wary.verdict.zero_fill = true;
  peers.exchange(wary);
  peers.exchange(answer(1, {100}));
  CHECK(std::ranges::count(peers.rig.posted(Side::client).at(0).buffer, std::byte{0}) == 100);
}

TEST_CASE("where the protocol allows it, requests beyond the depth wait, in order") {
  protocols::Shape shape = small;
  shape.queues_excess = true;
  Peers peers(shape);
  for (std::uint32_t id = 1; id <= 10; ++id) peers.exchange(call(id));
  CHECK(peers.ids_at_server() == Ids{1, 2, 3, 4});
  CHECK(peers.rig.receives(Side::client) == 0);
  peers.exchange(answer(3));
  CHECK(peers.ids_at_server() == Ids{1, 2, 3, 4, 5});
  for (const std::uint32_t id : Ids{1, 2, 4, 5, 6, 7, 8, 9, 10}) peers.exchange(answer(id));
  CHECK(peers.ids_at_server() == Ids{1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("a connection that winds down finishes what it took, and takes only background work") {
  Peers peers;
  peers.exchange(background(1));
  peers.exchange(call(2, {pushed(4096)}));
  peers.exchange(call(3, {pushed(64)}));  // It waits for staging.
  peers.rig.order(Step::drain);

  for (std::uint32_t id = 10; id < 30; ++id) peers.exchange(call(id, {pulled(64)}));
  CHECK(peers.rig.receives(Side::client) == small.request_slots - 1);
  peers.exchange(background(4));
  peers.exchange(Call{{.action = Request::Action::forward, .id = 5}});
  peers.exchange(answer(2));
  CHECK(peers.ids_at_server() == Ids{1, 2, 4, 5, 3});

  peers.send(answer(3));
  CHECK_FALSE(peers.rig.has_finished_requests);
  peers.rig.acknowledge(Side::client);
  CHECK(peers.rig.has_finished_requests);
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("winding down does not split a joined pair") {
  Peers peers;
  peers.exchange(joining(call(1)));
  peers.rig.order(Step::drain);
  peers.exchange(call(2));
  peers.exchange(joining(call(3)));
  peers.exchange(call(4));
  CHECK(peers.ids_at_server() == Ids{1, 2});
}

TEST_CASE("a command's time is split into waiting, moving and the server's") {
  using namespace std::chrono_literals;
  Peers peers;
  StagedRig& rig = peers.rig;
  const auto oldest_at = [&] { return rig.connection().backlog(rig.clock.time).oldest_at; };
  peers.exchange(background(9));
  peers.exchange(call(1, {pushed(4096)}));
  Call write = call(2, {pulled(4096)});
  write.verdict.io_stats = {.operation = protocols::Operation::write, .bytes = 4000};
  peers.exchange(write);
  CHECK(rig.connection().backlog(rig.clock.time).commands == 2);

  rig.clock.time += 100us;
  peers.send(answer(1));
  rig.acknowledge(Side::client);
  CHECK(oldest_at() == Delay::moving);
  rig.clock.time += 20us;
  rig.acknowledge(Side::client);
  CHECK(oldest_at() == Delay::server);
  rig.clock.time += 3000us;
  peers.send(answer(2));
  rig.clock.time += 5us;
  CHECK(rig.connection().backlog(rig.clock.time).oldest == 3125us);
  rig.acknowledge(Side::client);

  CommandTotals totals;
  totals += rig.connection().commands();
  CHECK(rig.connection().backlog(rig.clock.time).commands == 0);
  CHECK(totals.all().commands == 2);
  CHECK(totals.operations[2].bytes == 4000);
  using ServerMovingWaiting = CommandTotals::ByDelay;
  CHECK(totals.microseconds == ServerMovingWaiting{100 + 3000, 20 + 5, 100});
  CHECK(totals.buckets[0] == ServerMovingWaiting{0, 1, 1});
  CHECK(totals.buckets[5] == ServerMovingWaiting{0, 1, 0});
  CHECK(totals.buckets[7] == ServerMovingWaiting{1, 0, 1});
  CHECK(totals.buckets[12] == ServerMovingWaiting{1, 0, 0});
}

TEST_CASE("a request cannot escape inspection by joining another") {
  Peers peers;
  Call inspected = call(2);
  inspected.verdict.inspect = true;
  peers.send(joining(call(1)));
  peers.expect_refusal(inspected, "may not be joined");
}

TEST_CASE("where order is kept, no tracked request overtakes a pull or a wait for staging") {
  protocols::Shape ordered = small;
  ordered.max_overtakes = 0;
  Peers peers(ordered);
  peers.send(call(1, {pulled(2048)}));
  peers.send(call(2, {pushed(1024)}));
  peers.send(call(3, {pushed(2048)}));
  peers.send(call(4));
  peers.send(Call{{.action = Request::Action::forward, .id = 5}});
  CHECK(peers.ids_at_server() == Ids{5});
  peers.rig.acknowledge(Side::client);
  CHECK(peers.ids_at_server() == Ids{5, 1, 2});
  peers.exchange(answer(1));
  CHECK(peers.ids_at_server() == Ids{5, 1, 2, 3, 4});
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("only so many requests overtake one that waits, however many come") {
  protocols::Shape bounded = small;
  bounded.max_overtakes = 3;
  Peers peers(bounded);
  peers.exchange(call(1, {pushed(4096)}));
  peers.exchange(call(2, {pushed(64)}));
  for (const std::uint32_t id : {3U, 4U, 5U}) {
    peers.exchange(call(id));
    peers.exchange(answer(id));
  }
  peers.exchange(call(6));
  peers.exchange(call(7));
  CHECK(peers.ids_at_server() == Ids{1, 3, 4, 5});
  peers.exchange(answer(1));
  CHECK(peers.ids_at_server() == Ids{1, 3, 4, 5, 2, 6, 7});
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("a request waits until the client has acknowledged something posted within a second") {
  using namespace std::chrono_literals;
  Peers peers;
  const auto& to_client = peers.rig.posted(Side::client);
  const auto is_empty_write = [](const StagedRig::Posted& posted) {
    return posted.request.opcode == IBV_WR_RDMA_WRITE && posted.buffer.empty();
  };
  peers.rig.clock.time += 999ms;
  peers.send(call(1));
  CHECK(peers.ids_at_server() == Ids{1});
  CHECK(to_client.empty());

  peers.rig.clock.time += 1ms;
  peers.send(call(2));
  peers.send(call(3));
  REQUIRE(to_client.size() == 1);
  CHECK(is_empty_write(to_client[0]));

  // An acknowledgement that is polled late says only that the client was alive then.
  peers.rig.clock.time += 1s;
  peers.rig.acknowledge(Side::client);
  CHECK(peers.ids_at_server() == Ids{1});
  REQUIRE(to_client.size() == 2);
  CHECK(is_empty_write(to_client[1]));
  CHECK(peers.rig.connection().traffic(Side::client).sent.get() == 1);

  peers.rig.acknowledge(Side::client);
  CHECK(peers.ids_at_server() == Ids{1, 2, 3});
  CHECK(peers.rig.connection().traffic(Side::client).sent.get() == 3);
}

TEST_CASE("a busy client is never probed, since it acknowledges its replies") {
  Peers peers;
  constexpr std::uint32_t calls = 50;
  for (std::uint32_t id = 0; id < calls; ++id) {
    peers.rig.clock.time += std::chrono::milliseconds(100);
    peers.exchange(call(id));
    peers.exchange(answer(id));
  }
  CHECK(peers.rig.posted(Side::server).size() == calls);
  CHECK(peers.rig.posted(Side::client).size() == calls);
}

TEST_CASE("an abandoned request gives up its id and its staging, and is never pushed") {
  Peers peers;
  peers.exchange(call(1, {pushed(4096)}));
  peers.exchange(call(2, {pushed(64)}));
  peers.exchange(call(3));
  Answer aborted = answer(3);
  // The server has not seen the second, so it cannot have dropped it.
  aborted.abandons = {2, 1};
  peers.exchange(aborted);
  CHECK(peers.rig.staging_in_use() == 64);
  CHECK(peers.rig.posted(Side::client).size() == 1);
  peers.exchange(call(1));
  CHECK(peers.ids_at_server() == Ids{1, 3, 2, 1});
  CHECK(peers.rig.faults.empty());
}

TEST_CASE("an adapter's replacement is sent in a message's place, if it fits the slot") {
  const std::vector<std::byte> bytes(sizeof(Call) + 1, std::byte{7});
  const auto first = [&](std::size_t size) { return std::span(bytes).first(size); };
  Peers peers;
  Call request = call(1);
  request.verdict.replacement = first(9);
  peers.exchange(request);
  CHECK(std::ranges::equal(peers.rig.posted(Side::server).at(0).message, first(9)));
  peers.exchange(Answer{{.action = Reply::Action::forward, .replacement = first(5)}});
  CHECK(std::ranges::equal(peers.rig.posted(Side::client).at(0).message, first(5)));
  request.verdict.replacement = bytes;
  peers.expect_refusal(request, "outgrows its buffer");
}

}  // namespace ibrelay::worker::testing
