// Where the model imitates particular cards and drivers.

#include <thread>

#include "fabric/fabric.hpp"
#include "ibrelay/verbs.hpp"
#include "support/catch.hpp"

namespace ibrelay::verbs_cases {
namespace {

struct OneCard {
  explicit OneCard(const model::Card& card) {
    fabric.add_device(fabric.add_host(), {.name = "card", .card = card});
    context = Context("card");
    domain = ProtectionDomain(context.get());
    sends = CompletionQueue(context.get(), 1);
    receives = CompletionQueue(context.get(), 1);
  }

  [[nodiscard]] QueuePair make_qp(std::uint32_t send_depth = 1) const {
    return {domain,
            {.send_cq = sends.get(),
             .recv_cq = receives.get(),
             .cap = {send_depth, 1, 1, 1},
             .qp_type = IBV_QPT_RC}};
  }

  model::Fabric fabric{1};
  Context context;
  ProtectionDomain domain;
  CompletionQueue sends;
  CompletionQueue receives;
};

}  // namespace

TEST_CASE("a freed QP number or key is the next to be given out") {
  const OneCard card(model::generic_card);
  const std::uint32_t number = card.make_qp()->qp_num;
  CHECK(card.make_qp()->qp_num == number);
  std::array<std::byte, 8> bytes{};
  const std::uint32_t key = MemoryRegion(card.domain, bytes, 0)->rkey;
  CHECK(MemoryRegion(card.domain, bytes, 0)->rkey == key);
}

TEST_CASE("mlx5 refuses a send queue that its max_qp_wr allows") {
  const OneCard card(model::mlx5);
  CHECK(card.context.query_device().max_qp_wr == 32768);
  CHECK_NOTHROW(card.make_qp(8192));
  CHECK_THROWS(card.make_qp(8193));
}

TEST_CASE("only mlx5 has ECE") {
  const model::Card kind = GENERATE(model::mlx5, model::bnxt_re, model::irdma);
  const OneCard card(kind);
  ibv_ece ece{};
  CHECK(ibv_query_ece(card.make_qp().get(), &ece) == (kind.name == "mlx5" ? 0 : EOPNOTSUPP));
}

TEST_CASE("on bnxt_re, one thread must poll both of a QP's CQs") {
  const model::Card kind = GENERATE(model::mlx5, model::bnxt_re);
  const bool two_threads = GENERATE(false, true);
  OneCard card(kind);
  {
    const QueuePair qp = card.make_qp();
    ibv_wc completion{};
    ibv_poll_cq(card.sends.get(), 1, &completion);
    const auto poll_receives = [&] { ibv_poll_cq(card.receives.get(), 1, &completion); };
    two_threads ? std::thread(poll_receives).join() : poll_receives();
  }
  CHECK(card.fabric.take_violations().size() == (two_threads && kind.locks_both_cqs ? 1 : 0));
}

}  // namespace ibrelay::verbs_cases
