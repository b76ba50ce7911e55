// Other tests check the direct path against the pretend card, so these check that card against
// libmlx5.

#include "unit/mlx5/rig.hpp"

namespace ibrelay::mlx5::testing {
namespace {

void expect_same_request(const AnyRequest& posted, const ibv_send_wr& read) {
  const queues::SendRequest& request = posted.request;
  const ibv_sge& buffer = *read.sg_list;
  REQUIRE(read.opcode == request.opcode);
  REQUIRE((read.send_flags & ~unsigned{IBV_SEND_INLINE}) == request.flags);
  REQUIRE(buffer.length == request.buffer.length);
  if (buffer.length != 0 && posted.is_inline) {
    const auto bytes = [](const ibv_sge& each) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
      return std::string_view(reinterpret_cast<const char*>(each.addr), each.length);
    };
    REQUIRE(bytes(buffer) == bytes(request.buffer));
  } else if (buffer.length != 0) {
    REQUIRE(std::pair(buffer.addr, buffer.lkey) ==
            std::pair(request.buffer.addr, request.buffer.lkey));
  }
  const auto is = [&](auto... opcodes) { return ((request.opcode == opcodes) || ...); };
  if (is(IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_INV, IBV_WR_RDMA_WRITE_WITH_IMM)) {
    REQUIRE(read.imm_data == request.immediate);
  }
  if (is(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_INV)) return;
  REQUIRE(read.wr.rdma.remote_addr == request.remote_address);
  REQUIRE((posted.is_atomic() ? read.wr.atomic.rkey : read.wr.rdma.rkey) == request.remote_key);
  if (posted.is_atomic()) REQUIRE(read.wr.atomic.compare_add == posted.compare_add);
  if (is(IBV_WR_ATOMIC_CMP_AND_SWP)) REQUIRE(read.wr.atomic.swap == posted.swap);
}

TEST_CASE("the card reads back what libmlx5 posts, and libmlx5 what the card completes") {
  const bool follows_doorbell = GENERATE(true, false);
  std::mt19937_64 random(5);
  const std::vector payloads = random_bytes(random);
  Rig rig;
  queues::Verbs::SendQueue sends(rig.leg());
  for (int round = 0; round < 4'000; ++round) {
    AnyRequest posted(random, payloads);
    posted.request.flags |= IBV_SEND_SIGNALED;
    auto chain = queues::chain_for(sends, rig.scratch);
    posted.add_to(chain);
    REQUIRE_FALSE(chain.post());

    const ibv_wc_status status =
        std::array{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}[random() % 3];
    const auto check = [&](pretend_card::SendEntry entry) {
      expect_same_request(posted, entry.as_request());
      rig.card_sends.complete(entry.position, entry.opcode, status);
    };
    follows_doorbell ? rig.card_sends.read_rung(check) : rig.card_sends.read_recorded(check);
    std::array<ibv_wc, 2> polled{};
    REQUIRE(ibv_poll_cq(rig.cq.get(), polled.size(), polled.data()) == 1);
    REQUIRE(std::pair(polled[0].wr_id, polled[0].status) == std::pair(posted.request.id, status));
  }
}

TEST_CASE("the card refuses a driver that breaks a rule") {
  Rig rig;
  CompletionRing completions(rig.cq.get());
  Direct::SendQueue sends(rig.leg());
  Direct::ReceiveQueue receives(rig.leg());
  const auto send = [&](std::uint32_t count) {
    auto chain = queues::chain_for(sends, rig.scratch);
    while (count-- != 0) chain.send(0, {1, 2, 3}, 0);
    chain.post();
  };
  int visited = 0;
  const auto read = [&] { rig.card_sends.read_rung([&](const auto& /*entry*/) { ++visited; }); };
  auto& doorbell = *static_cast<std::uint64_t*>(rig.rings.bf.reg);

  SECTION("a record with no doorbell starts nothing") {
    send(1);
    const std::uint64_t withheld = std::exchange(doorbell, 0);
    read();
    CHECK(visited == 0);
    doorbell = withheld;
    read();
    CHECK(visited == 1);
  }
  SECTION("a doorbell before its record") {
    send(2);
    rig.rings.dbrec[MLX5_SND_DBR] = htobe32(1);
    CHECK_THROWS_WITH(read(), ContainsSubstring("names no entry"));
  }
  SECTION("a record before its entry") {
    send(2);
    std::ranges::fill(rig.send_bytes().first(block_size), 0);
    CHECK_THROWS_WITH(read(), ContainsSubstring("not written in time"));
  }
  SECTION("an empty data segment") {
    send(1);
    std::ranges::fill(rig.send_bytes().subspan(segment_size, 4), 0);
    CHECK_THROWS_WITH(read(), ContainsSubstring("2 GiB"));
  }
  SECTION("a send queue that overruns") {
    send(rig.rings.sq.wqe_cnt);
    read();
    send(1);
    CHECK_THROWS_WITH(read(), ContainsSubstring("overran"));
  }
  SECTION("a receive queue that overruns") {
    receives.post(rig.scratch, rig.rings.rq.wqe_cnt + 1, 1,
                  [] { return queues::ReceiveRequest(); });
    CHECK_THROWS_WITH(rig.card_receives.posted(), ContainsSubstring("overran"));
  }
  SECTION("a CQ that overruns") {
    for (int count = 0; count < 32; ++count) rig.card_sends.complete(0, MLX5_OPCODE_SEND);
    CHECK_THROWS_WITH(rig.card_sends.complete(0, MLX5_OPCODE_SEND), ContainsSubstring("overran"));
  }
  SECTION("an entry consumed before the card wrote it") {
    pretend_card::ring_of(rig.cq.get()).dbrec[0] = htobe32(1);
    CHECK_THROWS_WITH(rig.card_cq.take_event(), ContainsSubstring("did not own"));
  }
  SECTION("arming again without counting the event") {
    completions.arm();
    rig.card_sends.complete(0, MLX5_OPCODE_SEND);
    REQUIRE(rig.card_cq.take_event());
    completions.arm();
    CHECK_THROWS_WITH(rig.card_cq.take_event(), ContainsSubstring("sequence number"));
  }
}

}  // namespace
}  // namespace ibrelay::mlx5::testing
