// What a send costs through the library, against the same send in raw verbs, on libmlx5 over the
// pretend card. A send is posted, signalled, polled and checked, in batches.
#include <fmt/format.h>

#include <array>
#include <chrono>
#include <ibrelay/endpoint.hpp>
#include <string>

#include "pretend_card/sink.hpp"

namespace {

using ibrelay::RegisteredSpan;
using ibrelay::pretend_card::Sink;

constexpr std::size_t most_in_batch = 32;
constexpr std::size_t message_size = 64;

/// Messages come from memory, so that neither contender's checks can be done at compile time.
using Batch = std::span<const RegisteredSpan>;

/// Fills in only what the device reads, as rdma_post_send does, and keeps no count of its own.
[[gnu::noinline]] void send_raw(ibv_qp* pair, Batch batch, Sink& card, std::uint64_t rounds) {
  std::array<ibv_wc, most_in_batch> completions;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    for (const RegisteredSpan& message : batch) {
      ibv_sge element{.addr = reinterpret_cast<std::uintptr_t>(message.data()),
                      .length = static_cast<std::uint32_t>(message.size()),
                      .lkey = message.local_key()};
      ibv_send_wr request;
      request.wr_id = round;
      request.next = nullptr;
      request.sg_list = &element;
      request.num_sge = 1;
      request.opcode = IBV_WR_SEND;
      request.send_flags = IBV_SEND_SIGNALED;
      ibv_send_wr* failed;
      if (ibv_post_send(pair, &request, &failed) != 0) throw std::runtime_error("a post failed");
    }
    card.work();
    const int count = ibv_poll_cq(pair->send_cq, most_in_batch, completions.data());
    if (count < 0) throw std::runtime_error("a poll failed");
    for (const ibv_wc& completion :
         std::span(completions.data(), static_cast<std::size_t>(count))) {
      if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error("a send failed");
    }
  }
}

[[gnu::noinline]] void send_by_library(ibrelay::Endpoint& endpoint, Batch batch, Sink& card,
                                       std::uint64_t rounds) {
  std::array<ibv_wc, most_in_batch> completions;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    for (const RegisteredSpan& message : batch) endpoint.post_send(message, round);
    card.work();
    for (const ibv_wc& completion : endpoint.poll_sends(completions)) {
      ibrelay::check_completion(completion);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string contender = argc > 1 ? argv[1] : "";
  const std::uint64_t sends = argc > 2 ? std::stoull(argv[2]) : 32'000'000;
  const std::size_t batch_size = argc > 3 ? std::stoul(argv[3]) : most_in_batch;
  if ((contender != "raw" && contender != "library") || batch_size == 0 ||
      batch_size > most_in_batch || sends < batch_size) {
    fmt::print(stderr, "usage: library_bench raw|library [SENDS [BATCH, 1 to 32]]\n");
    return 2;
  }

  ibrelay::pretend_card::install_devices();
  const ibrelay::Context context(ibrelay::pretend_card::first_name);
  ibrelay::Endpoint endpoint(context.get(), {.send = most_in_batch});
  const RegisteredSpan memory = endpoint.allocate(batch_size * message_size);
  std::vector<RegisteredSpan> batch(batch_size);
  for (std::size_t index = 0; index < batch_size; ++index) {
    batch[index] = memory.subspan(index * message_size, message_size);
  }

  Sink card(endpoint.queue_pair().get());
  const std::uint64_t rounds = sends / batch_size;
  const auto start = std::chrono::steady_clock::now();
  if (contender == "raw") {
    send_raw(endpoint.queue_pair().get(), batch, card, rounds);
  } else {
    send_by_library(endpoint, batch, card, rounds);
  }
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;

  if (card.requests != rounds * batch_size || card.bytes != card.requests * message_size) {
    throw std::runtime_error("the device did not see every send");
  }
  fmt::print("{:.1f} Mmsg/s\n", static_cast<double>(card.requests) / elapsed.count());
} catch (const std::exception& error) {
  fmt::print(stderr, "library_bench: {}\n", error.what());
  return 1;
}
