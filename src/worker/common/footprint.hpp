#pragma once

#include <cstdint>

namespace ibrelay::worker {

/// What a circuit will take, for admission to count before any of it exists.
struct Footprint {
  std::uint64_t buffer_bytes = 0;
  /// Entries in its four work queues. Each also has one in a CQ.
  std::uint64_t work_requests = 0;
};

/// The entries in the work queues of one QP.
struct Depths {
  std::uint32_t send = 0;
  std::uint32_t receive = 0;
  /// The longest payload that is copied into an entry of the send queue.
  std::uint32_t inline_size = 0;
};

}  // namespace ibrelay::worker
