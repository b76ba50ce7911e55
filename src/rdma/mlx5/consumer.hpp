#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "rdma/mlx5/format.hpp"
#include "rdma/queues/queues.hpp"

namespace ibrelay::mlx5 {

enum class Direction : std::uint8_t { send, receive };

/// What the consumers of one poll's CQEs share. A poller may derive from it.
struct Batch {
  /// A consumer may leave its CQE to the poller, by appending it here as verbs would give it.
  std::size_t completion_count = 0;
  std::array<ibv_wc, queues::batch_size> completions{};
};

/// CQEs that lie one after another in a ring.
struct Run {
  const Completion& operator[](std::size_t index) const { return first[index * stride]; }

  const Completion* first;
  /// This is 2 if a CQE has 128 bytes, and otherwise 1.
  std::size_t stride;
  std::size_t count;
};

/// Takes the CQEs of up to one send queue and one receive queue, in order and straight from the
/// ring. The two queues may belong to different QPs.
class Consumer {
 public:
  Consumer() = default;
  Consumer(const Consumer&) = delete;
  Consumer& operator=(const Consumer&) = delete;
  virtual ~Consumer() = default;

  /// A receive has succeeded, and has no immediate data or invalidated rkey.
  virtual void on_message(const Completion& entry, Batch& batch) = 0;
  /// More such receives have followed one on the same queue.
  virtual void on_messages(const Run& run, Batch& batch) {
    for (std::size_t index = 0; index < run.count; ++index) on_message(run[index], batch);
  }
  /// A signalled request of a send queue has succeeded.
  virtual void on_sent(const Completion& entry, Batch& batch) = 0;
  /// Any other receive, or a failure on either queue.
  virtual void on_other(const Completion& entry, Batch& batch) = 0;

 private:
  friend class ConsumerTable;
  static constexpr std::uint32_t no_qp = UINT32_MAX;

  /// These are the table's keys, by Direction. They are here, where a CQE brings them into the
  /// cache anyway, so that the table is half the size.
  std::array<std::uint32_t, 2> qp_numbers_{no_qp, no_qp};
};

}  // namespace ibrelay::mlx5
