#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "datapath/counters.hpp"

// Work requests belong to a worker, not to its connections, so they stay in its first-level
// cache however many connections are busy.
namespace ibrelay::datapath {

/// The most completions taken in one poll, and the longest chain posted.
inline constexpr std::size_t batch_size = 64;

/// Equal buffers, side by side in one registered region.
struct Slots {
  std::byte* base = nullptr;
  std::uint32_t count = 0;
  std::uint32_t size = 0;
  std::uint32_t stride = 0;

  [[nodiscard]] std::byte* at(std::uint32_t slot) const {
    IBRELAY_CHECK(slot < count);
    return base + std::size_t{slot} * stride;
  }
  [[nodiscard]] std::uint64_t address(std::uint32_t slot) const {
    return reinterpret_cast<std::uintptr_t>(at(slot));
  }
};

/// A QP, and the key under which its device knows the connection's memory.
struct Leg {
  ibv_qp* qp = nullptr;
  std::uint32_t lkey = 0;
};

/// Work requests with one scatter entry each, linked in order. They cannot be moved.
///
/// An empty message keeps its entry, with a length of zero. Providers whose devices read that as
/// 2 GiB drop or encode it, while Broadcom's devices need room for an entry in every request.
template <typename Request>
class Requests {
 public:
  struct Entry {
    ibv_sge buffer;
    Request request;
  };

  Requests() {
    for (std::size_t index = 0; index < batch_size; ++index) {
      entries_[index].request.sg_list = &entries_[index].buffer;
      entries_[index].request.num_sge = 1;
      entries_[index].request.next = &entries_[index + 1].request;
    }
  }
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  Entry& operator[](std::size_t index) {
    IBRELAY_CHECK(index < batch_size);
    return entries_[index];
  }

  /// Posts `first` to `last`, by unlinking what follows for a moment. Returns an errno value.
  static int post(ibv_qp* qp, Entry* first, Entry* last, Request*& refused) {
    last->request.next = nullptr;
    const int result = post_chain(qp, &first->request, &refused);
    last->request.next = &last[1].request;
    return result;
  }
  int post(ibv_qp* qp, std::size_t count, Request*& refused) {
    return post(qp, &entries_[0], &entries_[count - 1], refused);
  }

 private:
  static int post_chain(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
    return ibv_post_recv(qp, first, refused);
  }
  static int post_chain(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
    return ibv_post_send(qp, first, refused);
  }

  /// The extra entry is only there for the last request to point at.
  std::array<Entry, batch_size + 1> entries_{};
};

using SendRequests = Requests<ibv_send_wr>;
using ReceiveRequests = Requests<ibv_recv_wr>;

}  // namespace ibrelay::datapath
