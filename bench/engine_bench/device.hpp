#pragma once

#include <string>
#include <vector>

#include <infiniband/verbs.h>
#include "engine_bench/options.hpp"
#include "worker/common/side.hpp"

// The traffic that the pretend card gives the benchmark.
namespace ibrelay::bench::device {

/// The far end of a QP, for protocols whose messages must have content.
class Peer {
 public:
  /// Writes its next message there, if it has one.
  virtual bool speak(std::byte* message) = 0;
  virtual void hear(const ibv_send_wr& request) = 0;

 protected:
  ~Peer() = default;
};

/// What has passed through one work queue.
struct Tally {
  std::uint64_t requests = 0;
  std::uint64_t bytes = 0;
  /// It is equal on two queues if the same buffers passed through both.
  std::uint64_t address_sum = 0;

  bool operator==(const Tally&) const = default;
};

/// Returns the names of the two devices.
worker::PerSide<std::string> prepare(const Options& options);

/// From now on a message of `size` bytes is waiting for every receive, or whenever `peer` speaks.
struct Feed {
  ibv_qp* qp;
  std::uint32_t size;
  Peer* peer = nullptr;
  /// The QPs on which those messages cause requests.
  std::vector<ibv_qp*> causes;
  /// Whoever polls the QP's receives.
  const void* poller;
  /// A QP that several feeds share, on which the messages arrive in place of `qp`. It needs `peer`.
  ibv_qp* arrives_on = nullptr;
};
void feed(const Feed& feed);
void stop_feeding(ibv_qp* qp);

/// Does the card's work for one poller, on its thread. Call it before each turn. It is out of
/// line, so that callgrind can tell its instructions from the relay's.
[[gnu::noinline]] void work(const void* poller);

/// What a real card would spend its time on.
struct Charges {
  /// Times that a send queue had new entries. Two posts between turns of the card count as one.
  std::uint64_t doorbells = 0;
  /// Sends of every kind, and the receives that messages have used.
  std::uint64_t work_requests = 0;
  std::uint64_t completions = 0;
  /// A message is one trip, and a read two. A write is one, unless a send follows it at once and so
  /// travels with it. Acknowledgements are left out.
  std::uint64_t trips = 0;
};
/// The charges so far. It sees only the requests that are waiting, so call it before each work().
/// It is apart from work(), so that other measurements do not pay for it.
Charges count_charges();

Tally received_on(ibv_qp* qp);
Tally sent_on(ibv_qp* qp);

}  // namespace ibrelay::bench::device
