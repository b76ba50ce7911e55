#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <vector>

// Two RDMA devices with no wire behind them. Linking this library replaces libibverbs. A device
// reads every work request and writes every completion, but moves no payload and raises no event.
// A send completes at once, whatever state its QP is in. It takes no locks: one thread at a time
// may use a CQ and the work queues that complete on it, and one thread polls a device's receives.
namespace ibrelay::null_device {

inline constexpr const char* first_name = "null_a";
inline constexpr const char* second_name = "null_b";

struct Settings {
  int max_cqe = (1 << 22) - 1;
  /// The most receives that complete in one poll.
  std::uint32_t batch = 1;
  /// QPs take turns. A turn brings one whole batch, or if this is set, one message of a batch.
  bool interleave = false;
};

/// Applies to devices opened afterwards.
void configure(const Settings& settings);

/// The far end of a QP, for protocols whose messages must have content.
class Peer {
 public:
  /// Writes its next message there, if it has one.
  virtual bool speak(std::byte* message) = 0;
  virtual void hear(const ibv_send_wr& request) = 0;

 protected:
  ~Peer() = default;
};

/// From now on a message of `size` bytes is waiting for every receive, or whenever `peer` speaks.
/// Once a fed QP has been destroyed, its receive CQ must not be polled.
void feed(ibv_qp* pair, std::uint32_t size, Peer* peer = nullptr);
void stop_feeding(ibv_qp* pair);
/// The buffers of its posted receives, in order.
std::vector<std::byte*> posted_on(const ibv_qp* pair);

/// What has passed through one work queue.
struct Tally {
  std::uint64_t requests = 0;
  std::uint64_t bytes = 0;
  /// Equal on two queues if the same buffers passed through both.
  std::uint64_t address_sum = 0;

  bool operator==(const Tally&) const = default;
};

Tally received_on(const ibv_qp* pair);
Tally sent_on(const ibv_qp* pair);

}  // namespace ibrelay::null_device
