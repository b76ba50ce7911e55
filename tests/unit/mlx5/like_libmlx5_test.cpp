// The direct path and libmlx5 each drive a QP with the same random requests, and must write and
// read the same bytes.

#include <set>

#include "rdma/mlx5/doorbell_records.hpp"
#include "unit/mlx5/rig.hpp"

namespace ibrelay::mlx5::testing {
namespace {

/// A QP whose number is that of `model`, so that the two write the same bytes.
struct Renumbered {
  Renumbered(const Rig& rig, const Rig& model)
      : qp(rig.qp.get()), number(std::exchange(qp->qp_num, model.qp->qp_num)) {}
  Renumbered(const Renumbered&) = delete;
  ~Renumbered() { qp->qp_num = number; }

  ibv_qp* qp;
  std::uint32_t number;
};

std::vector<std::uint8_t> copy_of(std::span<const std::uint8_t> bytes) {
  return {bytes.begin(), bytes.end()};
}

/// Takes the first bytes of what was last written to the QP's doorbell register.
std::uint64_t take_doorbell(const Rig& rig) {
  auto* const first = static_cast<std::uint64_t*>(rig.rings.bf.reg);
  return std::exchange(first[0], 0) | std::exchange(first[rig.rings.bf.size / 8], 0);
}

/// Posts the requests as one chain, or in two parts that are held first.
void post_all(auto& queue, queues::Scratch& scratch, std::span<const AnyRequest> requests,
              std::size_t held) {
  for (const auto part : {requests.first(held), requests.subspan(held)}) {
    if (part.empty()) continue;
    auto chain = queues::chain_for(queue, scratch);
    for (const AnyRequest& each : part) each.add_to(chain);
    if (held == 0) {
      chain.signal_last();
      REQUIRE_FALSE(chain.post());
    } else {
      chain.hold();
    }
  }
  if (held != 0) REQUIRE_FALSE(queue.post_held());
  scratch.reclaim();
}

std::vector<AnyRequest> some_requests(std::mt19937_64& random,
                                      std::span<const std::uint8_t> payloads) {
  std::vector<AnyRequest> requests;
  for (std::size_t count = 1 + random() % 8; count != 0; --count)
    requests.emplace_back(random, payloads);
  return requests;
}

void post_receives(auto& queue, queues::Scratch& scratch, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const std::size_t count = 1 + random() % 8;
  const auto size = static_cast<std::uint32_t>(1 + random() % (1U << 30));
  REQUIRE(queue.post(scratch, count, size, [&] {
    return queues::ReceiveRequest{random(), random()};
  }) == 0);
}

/// The fields that verbs defines for this completion on a reliable connection.
std::vector<std::uint64_t> defined_fields(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    return {completion.wr_id, completion.qp_num, completion.status, completion.vendor_err};
  }
  const bool is_receive = (completion.opcode & IBV_WC_RECV) != 0;
  const bool has_length =
      completion.opcode != IBV_WC_SEND && completion.opcode != IBV_WC_RDMA_WRITE;
  return {completion.wr_id,
          completion.qp_num,
          completion.opcode,
          completion.wc_flags,
          has_length ? completion.byte_len : 0,
          is_receive && completion.wc_flags != 0 ? completion.imm_data : 0};
}

/// Completes all that is posted, with results that the seed chooses.
void complete_randomly(Rig& rig, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto status = [&random] {
    return random() % 4 != 0 ? IBV_WC_SUCCESS
                             : static_cast<ibv_wc_status>(1 + random() % IBV_WC_GENERAL_ERR);
  };
  const auto complete_receive = [&] {
    constexpr std::array<unsigned, 6> flags{
        0, 0, 0, IBV_WC_WITH_IMM, IBV_WC_WITH_IMM, IBV_WC_WITH_INV};
    const std::size_t kind = random() % flags.size();
    rig.card_receives.complete({.status = status(),
                                .opcode = kind == 3 ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                                .byte_len = static_cast<std::uint32_t>(random()),
                                .imm_data = static_cast<std::uint32_t>(random()),
                                .wc_flags = flags[kind]});
  };
  rig.card_sends.read_rung([&](const pretend_card::SendEntry& entry) {
    if (random() % 3 == 0 && rig.card_receives.posted() != 0) complete_receive();
    if (entry.is_signalled())
      rig.card_sends.complete(entry.position, entry.opcode, status(), entry.buffer.length);
  });
  while (rig.card_receives.posted() != 0) complete_receive();
}

TEST_CASE("every request is written as libmlx5 writes it, wherever it falls in the ring") {
  const std::uint64_t seed = GENERATE(1U, 2U);
  std::mt19937_64 random(seed);
  const std::vector payloads = random_bytes(random);
  Rig library;
  Rig direct;
  const Renumbered same(direct, library);
  queues::Verbs::SendQueue library_sends(library.leg());
  Direct::SendQueue direct_sends(direct.leg());
  std::set<std::tuple<std::uint8_t, bool, std::uint32_t>> seen;

  // Post enough blocks for the 16-bit WQE index to wrap around.
  for (std::uint32_t blocks = 0; blocks < 70'000;) {
    const std::vector requests = some_requests(random, payloads);
    const std::size_t held = random() % requests.size();
    // Clear both rings: neither writer clears a WQE's unused bytes, and they leave different ones.
    for (const Rig* rig : {&library, &direct}) std::ranges::fill(rig->send_bytes(), 0);
    post_all(library_sends, library.scratch, requests, held);
    post_all(direct_sends, direct.scratch, requests, held);
    INFO("seed " << seed << ", block " << blocks);
    REQUIRE((copy_of(direct.send_bytes()) == copy_of(library.send_bytes())));
    REQUIRE(direct.rings.dbrec[MLX5_SND_DBR] == library.rings.dbrec[MLX5_SND_DBR]);
    REQUIRE(take_doorbell(direct) == take_doorbell(library));

    library.card_sends.read_recorded([&](const pretend_card::SendEntry& entry) {
      seen.emplace(entry.opcode, entry.is_inline, entry.position % library.rings.sq.wqe_cnt);
      blocks += static_cast<std::uint16_t>(entry.position - blocks);
      library.card_sends.complete(entry.position, entry.opcode);
    });
    std::array<ibv_wc, 8> unused{};
    ibv_poll_cq(library.cq.get(), unused.size(), unused.data());
  }
  // Eight opcodes, of which five can be inline.
  CHECK(seen.size() == std::size_t{8 + 5} * library.rings.sq.wqe_cnt);
}

TEST_CASE("every receive is written, and every completion read, as by libmlx5") {
  const char* const completion_size = GENERATE("64", "128");
  std::mt19937_64 random(3);
  const std::vector payloads = random_bytes(random);
  Rig library(completion_size);
  Rig direct(completion_size);
  queues::Verbs::SendQueue library_sends(library.leg());
  queues::Verbs::ReceiveQueue library_receives(library.leg());
  CompletionRing completions(direct.cq.get());
  Direct::SendQueue direct_sends(direct.leg());
  Direct::ReceiveQueue direct_receives(direct.leg());
  direct_sends.attach();
  direct_receives.attach();
  std::set<ibv_wc_status> statuses;

  for (int round = 0; round < 16'000; ++round) {
    INFO("entries of " << completion_size << " bytes, round " << round);
    const std::vector requests = some_requests(random, payloads);
    const std::uint64_t seed = random();
    post_all(library_sends, library.scratch, requests, 0);
    post_all(direct_sends, direct.scratch, requests, 0);
    post_receives(library_receives, library.scratch, seed);
    post_receives(direct_receives, direct.scratch, seed);
    REQUIRE((copy_of(direct.receive_bytes()) == copy_of(library.receive_bytes())));
    REQUIRE(direct.rings.dbrec[MLX5_RCV_DBR] == library.rings.dbrec[MLX5_RCV_DBR]);
    complete_randomly(library, seed);
    complete_randomly(direct, seed);

    for (std::size_t count = 1; count != 0;) {
      std::vector<ibv_wc> expected(1 + random() % 12);
      std::vector<ibv_wc> found(expected.size());
      count = completions.poll(found);
      REQUIRE(int(count) == ibv_poll_cq(library.cq.get(), int(expected.size()), expected.data()));
      REQUIRE(direct.card_cq.unconsumed() == library.card_cq.unconsumed());
      for (std::size_t index = 0; index < count; ++index) {
        expected[index].qp_num += direct.qp->qp_num - library.qp->qp_num;
        REQUIRE(defined_fields(found[index]) == defined_fields(expected[index]));
        statuses.insert(found[index].status);
      }
    }
  }
  // Success, the card's 13 syndromes, and one for any other.
  CHECK(statuses.size() == 15);
}

TEST_CASE("a CQ is armed as libmlx5 arms it, and the card then gives one event") {
  Rig library;
  Rig direct;
  queues::Verbs::ReceiveQueue library_receives(library.leg());
  CompletionRing completions(direct.cq.get());
  Direct::ReceiveQueue direct_receives(direct.leg());
  direct_receives.attach();
  std::array<ibv_wc, 8> polled{};
  for (std::uint64_t round = 0; round < 20; ++round) {
    completions.arm();
    REQUIRE(ibv_req_notify_cq(library.cq.get(), 0) == 0);
    REQUIRE(pretend_card::ring_of(direct.cq.get()).dbrec[1] ==
            pretend_card::ring_of(library.cq.get()).dbrec[1]);
    post_receives(library_receives, library.scratch, round);
    post_receives(direct_receives, direct.scratch, round);
    for (Rig* rig : {&library, &direct}) {
      CHECK_FALSE(rig->card_cq.take_event());
      complete_randomly(*rig, round);
      CHECK(rig->card_cq.take_event());
      CHECK_FALSE(rig->card_cq.take_event());
    }
    completions.count_event();
    pretend_card::give_event(library.cq.get());
    REQUIRE(library.channel.clear());
    REQUIRE(int(completions.poll(polled)) ==
            ibv_poll_cq(library.cq.get(), polled.size(), polled.data()));
  }
}

TEST_CASE("the direct path's QPs keep payloads out of completions, and have one block a request") {
  const Rig rig;
  CHECK(unsupported_reason(rig.context.get()).empty());
  ibv_qp_init_attr_ex attributes{.send_cq = rig.cq.get(),
                                 .recv_cq = rig.cq.get(),
                                 .cap = {128, 64, 1, 1},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = rig.domain.get()};
  ibv_qp_init_attr_ex same = attributes;
  const QueuePair plain(ibv_create_qp_ex(rig.context.get(), &same), "ibv_create_qp_ex");
  const QueuePair own(create_qp(rig.context.get(), attributes), "mlx5dv_create_qp");
  CHECK(pretend_card::scatters_to_completions(plain.get()));
  CHECK_FALSE(pretend_card::scatters_to_completions(own.get()));
  CHECK(rings_of(own.get()).send_block_count == 128);
}

TEST_CASE("entries that a detached queue left are skipped, however many they are") {
  Rig rig;
  CompletionRing completions(rig.cq.get());
  Direct::ReceiveQueue receives(rig.leg());
  Direct::SendQueue sends(rig.leg());
  receives.attach();
  sends.attach();
  post_receives(receives, rig.scratch, 1);
  complete_randomly(rig, 1);
  receives.detach();
  rig.card_sends.complete(0, MLX5_OPCODE_SEND);
  std::array<ibv_wc, 1> polled{};
  REQUIRE(completions.poll(polled) == 1);
  CHECK(polled[0].opcode == IBV_WC_SEND);
  CHECK(rig.card_cq.unconsumed() == 0);
}

TEST_CASE("receives that are posted again as they stand name the buffers of the last pass") {
  Rig rig;
  ReceiveRing receives(rig.leg());
  const std::uint32_t size = receives.size();
  receives.post(rig.scratch, size, 100, [address = std::uint64_t{0}]() mutable {
    return queues::ReceiveRequest{0, address += 128};
  });
  // Go on until the 16-bit WQE index has wrapped around.
  for (std::uint32_t index = 0; index < 70'000; ++index) {
    REQUIRE(rig.card_receives.posted() == size);
    REQUIRE(rig.card_receives.buffer(0).addr == (index % size + 1) * std::uint64_t{128});
    REQUIRE(receives.address_at(index) == rig.card_receives.buffer(0).addr);
    rig.card_receives.complete({.opcode = IBV_WC_RECV});
    pretend_card::ring_of(rig.cq.get()).dbrec[0] = htobe32(index + 1);
    receives.post_through(static_cast<std::uint16_t>(index + 1 + size));
  }
}

TEST_CASE("libmlx5 takes doorbell records that lie side by side, and gives them back") {
  const Rig rig;
  DoorbellRecords records;
  ibv_parent_domain_init_attr attributes{.pd = rig.domain.get()};
  records.supply(attributes);
  const Owner<ibv_pd, ibv_dealloc_pd> parent(
      ibv_alloc_parent_domain(rig.context.get(), &attributes), "ibv_alloc_parent_domain");
  const auto make_qp = [&] {
    ibv_qp_init_attr_ex wanted{.send_cq = rig.cq.get(),
                               .recv_cq = rig.cq.get(),
                               .cap = {4, 4, 1, 1},
                               .qp_type = IBV_QPT_RC,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = parent.get()};
    return QueuePair(create_qp(rig.context.get(), wanted), "mlx5dv_create_qp");
  };
  QueuePair qp = make_qp();
  const QueuePair next = make_qp();
  volatile std::uint32_t* const record = rings_of(qp.get()).record;
  CHECK((rings_of(next.get()).record == record + 2));

  // A ring counts on a record that starts at zero.
  record[receives_posted_word] = htobe32(3);
  qp = {};
  qp = make_qp();
  CHECK((rings_of(qp.get()).record == record));
  CHECK(ReceiveRing({qp.get()}).position() == 0);
}

TEST_CASE("the table of consumers finds what a set would") {
  struct Idle final : Consumer {
    void on_message(const Completion& /*entry*/, Batch& /*batch*/) override {}
    void on_sent(const Completion& /*entry*/, Batch& /*batch*/) override {}
    void on_other(const Completion& /*entry*/, Batch& /*batch*/) override {}
  };
  std::mt19937 random(4);
  ConsumerTable table;
  const Consumer* const vacant = &table.find(Direction::send, 0);
  std::set<std::uint32_t> expected;
  std::array<Idle, 600> consumers;
  const auto is_found = [&](std::uint32_t index) {
    return &table.find(Direction::send, index * index) == &consumers[index];
  };
  for (int step = 0; step < 5'000; ++step) {
    const auto index = static_cast<std::uint32_t>(random() % consumers.size());
    if (expected.erase(index) != 0) {
      table.remove(Direction::send, index * index);
      REQUIRE(&table.find(Direction::send, index * index) == vacant);
    } else {
      table.add(Direction::send, index * index, consumers[index]);
      expected.insert(index);
    }
    REQUIRE(std::ranges::all_of(expected, is_found));
  }
}

}  // namespace
}  // namespace ibrelay::mlx5::testing
