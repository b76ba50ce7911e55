#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/os/check.hpp"
#include "base/os/mailbox.hpp"
#include "base/os/pages.hpp"
#include "kinds/staged/task/arena.hpp"
#include "protocols/protocol.hpp"
#include "worker/common/command_counters.hpp"
#include "worker/common/registered_memory.hpp"

namespace ibrelay::worker {

/// What a region takes of staging memory.
inline std::uint64_t staged_length(const protocols::Region& region) {
  return os::round_up(std::uint64_t{region.length}, protocols::staging_alignment);
}

/// Staging memory: a connection's own, or what it has leased.
struct StagingSpace {
  RegisteredMemory memory;
  Arena arena;
};

/// A tracked request, from its arrival until the client has acknowledged its reply.
struct alignas(os::cache_line) Transaction {
  enum class Stage : std::uint8_t {
    free,
    received,  ///< It waits for its partner, or for staging.
    pulling,
    at_server,
    answered,  ///< Its reply is on the way to the client.
  };

  [[nodiscard]] Stage stage() const { return stage_.load(std::memory_order_relaxed); }
  void advance([[maybe_unused]] Stage from, Stage to) {
    IBRELAY_CHECK(stage() == from);
    stage_.store(to, std::memory_order_relaxed);
  }

  /// The receive slot that holds the request until it has been sent.
  std::byte* slot = nullptr;
  std::uint32_t id = 0;
  std::uint32_t length = 0;
  bool zero_fill = false;
  bool background = false;
  bool inspect = false;
  /// These are for the ReorderWindow: whether the request waits only for earlier ones, and its
  /// position in the order of arrival.
  bool is_ready = false;
  std::uint32_t position = 0;
  protocols::IoStats io_stats;
  protocols::RequestContext request_context{};

  /// When it arrived, in microseconds. The control thread reads this and the stage. It is zero for
  /// a background request, which has no age worth showing.
  Counter arrived;
  /// When each later stage began.
  std::uint64_t staged = 0;
  std::uint64_t forwarded = 0;
  std::uint64_t answered = 0;

  /// The request that must follow this one directly.
  Transaction* partner = nullptr;

  std::uint32_t region_count = 0;
  protocols::Region* region_store = nullptr;
  std::uint32_t* push_lengths = nullptr;
  /// One block of staging holds all its regions, in order.
  StagingSpace* area = nullptr;
  std::uint64_t staging_offset = 0;
  std::uint64_t staging_length = 0;

  /// The next transaction in the same hash bucket, or in the free list.
  Transaction* next = nullptr;

  /// The store for a protocol whose requests have one region at most.
  protocols::Region only_region;
  std::uint32_t only_push_length = 0;

  /// Copies in what the adapter has parsed. Returns what is wrong with it, or null.
  [[gnu::always_inline]] const char* describe(const protocols::Request& request) {
    inspect = request.inspect;
    // The statistics are copied field by field, because one wide load would stall until the
    // adapter's narrow stores had retired.
    io_stats = {request.io_stats.operation, false, request.io_stats.bytes};
    zero_fill = request.zero_fill;
    background = request.background;
    request_context = request.request_context;
    partner = nullptr;
    region_count = request.region_count;
    const char* fault = nullptr;
    staging_length = for_each_region(
        [&](std::size_t /*index*/, const protocols::Region& region, std::uint64_t /*offset*/) {
          if (region.address + region.length <= region.address) [[unlikely]] {
            fault = "a region that is empty or wraps around the address space";
          }
        });
    return fault;
  }

  /// Calls `visit` with each region's index, the region, and its offset in the transaction's block
  /// of staging. Returns the block's length. Most requests have one region, and do without a loop.
  [[gnu::always_inline]] std::uint64_t for_each_region(auto&& visit) const {
    if (region_count == 1) [[likely]] {
      visit(0, *region_store, 0);
      return staged_length(*region_store);
    }
    std::uint64_t offset = 0;
    for (std::size_t index = 0; index < region_count; ++index) {
      visit(index, region_store[index], offset);
      offset += staged_length(region_store[index]);
    }
    return offset;
  }

  /// Calls `visit` with this transaction, and then with its partner if it has one.
  [[gnu::always_inline]] void with_partner(auto&& visit) {
    visit(*this);
    if (partner != nullptr) [[unlikely]]
      visit(*partner);
  }

  [[nodiscard]] protocols::Bytes message() const { return {slot, length}; }
  [[nodiscard]] std::byte* staged_at(std::uint64_t offset) const {
    IBRELAY_CHECK(offset < staging_length &&
                  staging_offset + staging_length <= area->memory.bytes.size());
    return area->memory.bytes.data() + staging_offset + offset;
  }

  /// Counts a command that has finished at `now`, and the parts of its time.
  [[gnu::always_inline]] void count_in(CommandCounters& counters, std::uint64_t now) const {
    const std::uint64_t served = answered - forwarded;
    const std::uint64_t waited = staged - arrived.get();
    const std::uint64_t moved = now - staged - served;
    counters.count(io_stats);
    counters.time(Delay::server, served);
    counters.time(Delay::moving, moved);
    counters.time(Delay::waiting, waited);
  }

  [[nodiscard]] std::uint64_t joint_staging_length() const {
    return staging_length + (partner != nullptr ? partner->staging_length : 0);
  }

  [[nodiscard]] std::span<protocols::Region> regions() const {
    return {region_store, region_count};
  }

 private:
  std::atomic<Stage> stage_ = Stage::free;
};

/// A fixed pool of transactions, with those that await a reply indexed by id.
class Transactions {
 public:
  /// A connection with few requests keeps reusing the same few transactions and buckets. `salt`
  /// chooses which, so that those of different connections fall in different sets of the cache.
  Transactions(std::uint32_t capacity, std::uint32_t max_regions, std::uint64_t salt)
      : bucket_mask_(std::bit_ceil(2 * capacity) - 1),
        salt_(static_cast<std::uint32_t>(salt * (os::cache_line / sizeof(void*)))),
        buckets_(bucket_mask_ + 1),
        pool_(capacity),
        regions_(max_regions > 1 ? std::size_t{capacity} * max_regions : 0),
        push_lengths_(regions_.size()) {
    for (std::size_t count = 0; count < capacity; ++count) {
      const std::size_t index = (count + salt) % capacity;
      Transaction& each = pool_[index];
      each.region_store = max_regions > 1 ? &regions_[index * max_regions] : &each.only_region;
      each.push_lengths =
          max_regions > 1 ? &push_lengths_[index * max_regions] : &each.only_push_length;
      free(each);
    }
  }

  /// The transaction that the next track() will take, so that an adapter can write into it.
  [[nodiscard]] Transaction& spare() const {
    IBRELAY_CHECK(free_ != nullptr && free_->stage() == Transaction::Stage::free);
    return *free_;
  }
  [[nodiscard]] std::uint32_t tracked() const { return tracked_; }
  /// Whether every transaction in use is a background request. It visits the whole pool.
  [[nodiscard]] bool only_background_is_left() const {
    return std::ranges::all_of(pool_, [](const Transaction& each) {
      return each.stage() == Transaction::Stage::free || each.background;
    });
  }

  /// Any thread may ask. It visits the whole pool.
  [[nodiscard]] Backlog backlog(os::TimePoint now) const {
    using Stage = Transaction::Stage;
    const std::uint64_t time = os::in_microseconds(now);
    Backlog backlog;
    for (const Transaction& each : pool_) {
      const std::uint64_t arrived = each.arrived.get();
      const Stage stage = each.stage();
      if (arrived == 0 || stage == Stage::free) continue;
      Delay delay = stage == Stage::at_server ? Delay::server : Delay::moving;
      if (stage == Stage::received) delay = Delay::waiting;
      backlog += {1, std::chrono::microseconds(time - std::min(arrived, time)), delay};
    }
    return backlog;
  }

  /// The transaction that awaits a reply with this id, or null.
  Transaction* find(std::uint32_t id) { return place_of(id); }

  /// Gives the spare transaction this id. Returns false if the id is in use.
  bool track(std::uint32_t id) {
    Transaction*& place = place_of(id);
    if (place != nullptr) return false;
    Transaction& taken = *free_;
    free_ = taken.next;
    taken.advance(Transaction::Stage::free, Transaction::Stage::received);
    taken.id = id;
    taken.next = nullptr;
    place = &taken;
    ++tracked_;
    return true;
  }

  /// Makes the id usable again. Returns its transaction, which stays taken until free(), or null.
  Transaction* untrack(std::uint32_t id) {
    Transaction*& place = place_of(id);
    Transaction* const found = place;
    if (found == nullptr) return nullptr;
    place = found->next;
    --tracked_;
    return found;
  }

  void free(Transaction& transaction) {
    transaction.next = free_;
    free_ = &transaction;
  }

 private:
  Transaction*& place_of(std::uint32_t id) {
    // Clients count their ids up, in either byte order. This keeps such ids in one cache line.
    Transaction** place = &buckets_[(id ^ __builtin_bswap32(id) ^ salt_) & bucket_mask_];
    while (*place != nullptr && (*place)->id != id) place = &(*place)->next;
    return *place;
  }

  Transaction* free_ = nullptr;
  std::uint32_t tracked_ = 0;
  std::uint32_t bucket_mask_;
  std::uint32_t salt_;
  std::vector<Transaction*> buckets_;
  std::vector<Transaction> pool_;
  std::vector<protocols::Region> regions_;
  std::vector<std::uint32_t> push_lengths_;
};

}  // namespace ibrelay::worker
