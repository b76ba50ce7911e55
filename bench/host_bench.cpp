// What the tunnel's library adds to a signalled write of 64 bytes and its completion, on libmlx5
// over the pretend card. `plain` has no library. `far` has its peer on the other fabric. `near` has
// it on its own, in a program that has far peers too. With `far_batched`, the relay acknowledges 32
// writes at once.
#include <fmt/core.h>

#include <chrono>

#include "kinds/tunnel/library/send_queue.hpp"
#include "pretend_card/sink.hpp"

namespace {

using namespace ibrelay;

constexpr std::uint32_t batch = 32;
constexpr std::uint32_t size = 64;

[[gnu::noinline]] void send_writes(ibv_qp* qp, ibv_sge entry, pretend_card::Sink& card,
                                   std::uint64_t rounds) {
  std::array<ibv_wc, batch> completions;
  ibv_send_wr request{.sg_list = &entry,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
  for (std::uint64_t expected = 1; rounds != 0; --rounds) {
    for (std::uint32_t count = 0; count < batch; ++count) {
      ibv_send_wr* refused;
      ++request.wr_id;
      if (ibv_post_send(qp, &request, &refused) != 0) throw std::runtime_error("a post failed");
    }
    card.work();
    if (ibv_poll_cq(qp->send_cq, batch, completions.data()) != batch)
      throw std::runtime_error("a poll fell short");
    for (const ibv_wc& completion : completions) {
      if (completion.status != IBV_WC_SUCCESS || completion.wr_id != expected++) {
        throw std::runtime_error("a completion is wrong");
      }
    }
  }
}

void measure(const std::string& contender, std::uint64_t rounds) {
  pretend_card::install_devices();
  const Context context(pretend_card::first_name);
  const ProtectionDomain domain(context.get());
  std::array<std::byte, size> memory{};
  const MemoryRegion region(domain, memory, 0);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const ibv_qp_cap capacity{128, 1, 1, 1};
  const std::array cqs{CompletionQueue(context.get(), 128), CompletionQueue(context.get(), 128)};
  const auto qp_on = [&](const CompletionQueue& cq) {
    return QueuePair(
        domain, {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = capacity, .qp_type = IBV_QPT_RC});
  };
  const std::array qps{qp_on(cqs[0]), qp_on(cqs[1])};

  const os::SteadyClock clock;
  host::Runtime core({clock});
  host::Device device(core, context.get());
  device.regions.add(*region.get(), {address});
  host::Cq far_cq(device, cqs[1].get());
  host::Companion companion(far_cq, wire::Path(), 1);
  companion.connect({.window = 128}, {});
  std::optional<host::SendQueue> far;
  if (contender != "plain") {
    far.emplace(host::Qp{qps[1].get(), device, capacity}, far_cq, far_cq);
    far->allow_posts();
    far->join(companion, 2);
    far->open();
  }

  const bool is_far = contender.starts_with("far");
  const std::uint32_t acknowledged = contender == "far" ? 1 : batch;
  pretend_card::Sink card(is_far ? companion.qp() : qps[0].get());
  if (is_far) card.answer_every(acknowledged, wire::acknowledgement(0, acknowledged));

  const os::TimePoint start = clock.now();
  send_writes(qps.at(is_far).get(), {address, size, region->lkey}, card, rounds);
  const double seconds = os::in_seconds(clock.now() - start);
  if (card.requests != rounds * batch) throw std::runtime_error("the card did not see every write");
  fmt::print("{:.1f} Mmsg/s\n", static_cast<double>(rounds * batch) / seconds / 1e6);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string contender = argc > 1 ? argv[1] : "";
  if (contender != "plain" && contender != "near" && contender != "far" &&
      contender != "far_batched") {
    fmt::print(stderr, "usage: host_bench plain|near|far|far_batched [WRITES]\n");
    return 2;
  }
  measure(contender, (argc > 2 ? std::stoull(argv[2]) : 32'000'000) / batch);
} catch (const std::exception& error) {
  std::fprintf(stderr, "host_bench: %s\n", error.what());
  return 1;
}
