#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/os/check.hpp"

// The types with which tasks post work requests. A data path is a struct with a SendQueue and a
// ReceiveQueue, and a task is compiled once for each data path of each of its QPs. The path in
// queues/verbs.hpp uses libibverbs, and documents the calls. Those in mlx5/rings.hpp and
// mlx5/queues.hpp write a ConnectX's rings themselves.
namespace ibrelay::queues {

enum class DataPath : std::uint8_t { verbs, mlx5 };

constexpr std::string_view name_of(DataPath path) {
  return path == DataPath::verbs ? "verbs" : "mlx5";
}

/// The most completions taken in one poll, and the longest chain posted.
inline constexpr std::size_t batch_size = 64;

/// A QP, with the lkey of the connection's memory on that QP's device.
struct Leg {
  ibv_qp* qp = nullptr;
  std::uint32_t lkey = 0;
  DataPath path = DataPath::verbs;
};

/// A request for the send queue of a reliable connection. An empty buffer is allowed.
struct SendRequest {
  std::uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  ibv_sge buffer{};
  /// IBV_SEND_SIGNALED and IBV_SEND_SOLICITED.
  unsigned flags = 0;
  /// As in ibv_send_wr: imm_data, or invalidate_rkey.
  std::uint32_t immediate = 0;
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
};

struct ReceiveRequest {
  std::uint64_t id;
  std::uint64_t address;
};

/// Why a post failed. It is false if the post succeeded.
struct PostError {
  int code = 0;
  /// How many requests were posted before the one that failed.
  std::uint32_t accepted = 0;

  explicit operator bool() const { return code != 0; }
};

/// Work requests with one scatter entry each, linked in order. They cannot be moved.
///
/// An empty message keeps its scatter entry, with a length of zero, because Broadcom's devices need
/// room for an entry in every request. That is safe on devices that read zero as 2 GiB, since their
/// providers drop or re-encode such an entry.
template <typename Request, std::size_t count>
class LinkedRequests {
 public:
  struct Entry {
    ibv_sge buffer;
    Request request;

    void link_to_next() { request.next = &this[1].request; }
  };

  LinkedRequests() {
    for (std::size_t index = 0; index < count; ++index) {
      entries_[index].request.sg_list = &entries_[index].buffer;
      entries_[index].request.num_sge = 1;
      entries_[index].link_to_next();
    }
  }
  LinkedRequests(const LinkedRequests&) = delete;
  LinkedRequests& operator=(const LinkedRequests&) = delete;

  Entry* begin() { return entries_.data(); }
  Entry* end() { return &entries_[count]; }

 private:
  /// The extra entry is only there for the last request to point at.
  std::array<Entry, count + 1> entries_{};
};

/// The work requests that verbs needs. They belong to a worker, not to its connections, so they
/// stay in its first-level cache however many connections are busy.
struct Scratch {
  /// Room for the held requests of one batch, and for one chain.
  using Sends = LinkedRequests<ibv_send_wr, 2 * batch_size>;
  using Receives = LinkedRequests<ibv_recv_wr, batch_size>;

  /// Whether no further request may be held.
  [[nodiscard]] bool is_full() { return first_free == sends.begin() + batch_size; }
  /// Call this once no queue holds requests.
  void reclaim() {
    for (Sends::Entry* entry = sends.begin(); entry != first_free; ++entry) entry->link_to_next();
    first_free = sends.begin();
  }

  Sends sends;
  Sends::Entry* first_free = sends.begin();
  Receives receives;
};

template <typename SendQueue>
typename SendQueue::Chain chain_for(SendQueue& queue, Scratch& scratch) {
  return {queue, scratch};
}

}  // namespace ibrelay::queues
