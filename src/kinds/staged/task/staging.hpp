#pragma once

#include <cstring>

#include "kinds/staged/task/transactions.hpp"
#include "worker/buffer_lease.hpp"
#include "worker/common/ring.hpp"

namespace ibrelay::worker {

/// The staging memory of one connection, both its own and what it has leased, and the queue of
/// requests that wait for some.
class alignas(os::cache_line) Staging {
 public:
  Staging(const Task& task, const RegisteredMemory& own, const protocols::Shape& shape);

  /// How many regions may be staged at once: one for every request, and the largest joined pair.
  /// Each takes an entry of the client's send queue.
  static std::uint32_t region_budget(const protocols::Shape& shape) {
    return shape.max_requests + 2 * shape.max_regions;
  }

  /// Gives a request and its partner their memory, or else queues them behind those that wait.
  /// Returns whether they have it.
  [[gnu::always_inline]] bool reserve_or_queue(Transaction& first) {
    if (waiting_.empty() && reserve(first)) return true;
    waiting_.push(&first);
    counters.waits.add(1);
    return false;
  }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  /// The request that has waited longest, if there is now memory for it.
  Transaction* reserve_next() {
    return has_waiting() && reserve(*waiting_.front()) ? waiting_.pop() : nullptr;
  }

  [[gnu::always_inline]] void release(const Transaction& transaction) {
    if (transaction.staging_length == 0) return;
    IBRELAY_CHECK(transaction.staging_length <= counters.bytes_in_use.get());
    transaction.area->arena.give_back(transaction.staging_offset, transaction.staging_length);
    free_regions_ += transaction.region_count;
    counters.bytes_in_use.add(-transaction.staging_length);
  }

  /// Makes a request's message name its staging in place of the client's memory. Returns whether
  /// any of that must be pulled before the server may see the message.
  bool rewrite(const Transaction& transaction, protocols::Adapter& adapter) {
    if (transaction.region_count == 0) return false;
    bool pulls = false;
    transaction.for_each_region(
        [&](std::size_t index, const protocols::Region& region, std::uint64_t offset) {
          std::byte* const copy = transaction.staged_at(offset);
          rewritten_regions[index] = {reinterpret_cast<std::uintptr_t>(copy),
                                      transaction.area->memory.rkey, region.length, region.pull};
          pulls |= region.pull;
          if (transaction.zero_fill && !region.pull) [[unlikely]]
            std::memset(copy, 0, region.length);
        });
    adapter.rewrite(transaction.message(), {rewritten_regions.data(), transaction.region_count});
    return pulls;
  }

  /// The staged copies of a request's regions, valid until this thread's next call. It also zeroes
  /// the request's push lengths, which the adapter then sets for the regions that the server
  /// filled.
  std::span<const protocols::Bytes> copies_of(const Transaction& transaction) {
    transaction.for_each_region(
        [&](std::size_t index, const protocols::Region& region, std::uint64_t offset) {
          copies[index] = {transaction.staged_at(offset), region.length};
          transaction.push_lengths[index] = 0;
        });
    return {copies.data(), transaction.region_count};
  }

  /// A connection leases nothing until it has a server, so that a mere connect costs little.
  void allow_leases() { may_lease_ = own_.memory.bytes.size() < most_bytes_; }
  void on_lease(const LeaseCommand& command);
  [[nodiscard]] bool is_recalled() const { return lease_.state() == BufferLease::State::recalled; }
  /// Ends a recalled lease if no request uses it any more. Returns whether it did.
  bool return_lease_if_unused();

  StagingCounters counters;

 private:
  /// Reserves for a request and its partner together, or for neither.
  bool reserve(Transaction& first) {
    Transaction* const second = first.partner;
    const std::uint32_t regions =
        first.region_count + (second != nullptr ? second->region_count : 0);
    const std::uint64_t length = first.joint_staging_length();
    if (regions > free_regions_) return false;
    const std::uint64_t offset = area_->arena.take(length);
    if (offset == Arena::no_room) [[unlikely]] {
      request_lease(length);
      return false;
    }
    free_regions_ -= regions;
    counters.bytes_in_use.add(length);
    IBRELAY_CHECK(offset + length <= area_->memory.bytes.size() &&
                  offset % protocols::staging_alignment == 0);
    first.area = area_;
    first.staging_offset = offset;
    if (second != nullptr) {
      second->area = area_;
      second->staging_offset = offset + first.staging_length;
    }
    return true;
  }

  void request_lease(std::uint64_t length);

  // What an adapter is shown. A worker's connections share these, so they stay in its cache.
  static inline constinit thread_local std::array<protocols::Region, protocols::most_regions>
      rewritten_regions{};
  static inline constinit thread_local std::array<protocols::Bytes, protocols::most_regions>
      copies{};

  /// New requests are staged in the leased memory while it is granted, and else in `own_`.
  StagingSpace* area_ = &own_;
  std::uint32_t free_regions_;
  bool may_lease_ = false;
  Ring<Transaction*> waiting_;
  StagingSpace own_;
  StagingSpace leased_;
  BufferLease lease_;
  std::uint64_t most_bytes_;
};

}  // namespace ibrelay::worker
