#pragma once

#include <memory>

#include "kinds/tunnel/task/staging_ring.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"
#include "worker/buffer_lease.hpp"
#include "worker/common/ring.hpp"

namespace ibrelay::worker {

/// Executes one program's requests on its peer's QP.
///
/// Descriptors come on the near QP, from the program's companion. Each is split into chunks, which
/// pass through these stages in order:
///
///   queued     it has its staging memory, and its payload is inline or is being pulled
///   forwarded  its request is posted on the far QP
///   completed  the far end has it
///   answered   what it fetched, and the acknowledgement of a signalled request, are posted
///   retired    those have arrived
///
/// On a direct connection, a send completes before the reply to it arrives, and programs rely on
/// that. Here the two reach the program on different QPs. So a message waits until the opposite
/// lane has retired every chunk that had completed before it.
class TunnelLane : public Task {
 public:
  /// Reports that the lane has drained, or that its next request has failed and all earlier ones
  /// have finished.
  struct Stopped {
    Side from;
    ibv_wc_status status;
    /// The status came from the peer's fabric, and not from a check of the request.
    bool at_far_end;
  };

  struct Wiring {
    Side from;
    Leg near;
    Leg far;
    Slots slots;
    std::span<std::byte> staging;
    std::uint32_t max_message_size;
    /// It is called on the control thread.
    std::function<void(const Stopped&)> on_stopped;
  };

  static std::uint32_t far_depth(std::uint32_t window) { return window + 16; }
  /// A chunk needs a request for each of its segments, and one for its acknowledgement.
  static std::uint32_t near_depth(std::uint32_t window) {
    return far_depth(window) + 2 * wire::max_segments;
  }

  static std::unique_ptr<TunnelLane> make(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  /// Both lanes must run on one worker.
  static void pair(TunnelLane& one, TunnelLane& other) {
    one.opposite_ = &other;
    other.opposite_ = &one;
  }

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void on_step(Step step) override;
  void on_lease(const LeaseCommand& command) override;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] const StagingCounters& staging() const { return counters_; }
  /// Counts each time that the lane meets a message that is too long for its own staging.
  [[nodiscard]] const Counter& lease_uses() const { return lease_uses_; }

 private:
  /// These are running totals, so that any number of chunks can be retired at once by a
  /// subtraction.
  struct Totals {
    std::uint32_t requests = 0;
    std::uint32_t near_requests = 0;
  };
  struct Chunk {
    enum Flag : std::uint32_t { pulls = 1, pushes = 2, acknowledges = 4 };

    [[nodiscard]] bool is_staged() const { return (flags & (pulls | pushes)) != 0; }
    [[nodiscard]] bool has_answer() const { return (flags & (pushes | acknowledges)) != 0; }

    const wire::Descriptor* descriptor;
    /// The totals of all chunks up to and including this one.
    Totals through;
    std::uint32_t flags;
    /// For a staged chunk, these give its range of the request's bytes, and its staging block.
    std::uint32_t offset;
    std::uint32_t length;
    StagingRing::Block block;
  };
  /// Adds the work queues, and passes them to the members below that post.
  template <typename NearPath, typename FarPath>
  class On;
  template <typename SendQueue>
  class Chain;

  TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  std::size_t receive(std::span<const ibv_wc> completions);
  void fail(const ibv_wc& completion);
  /// The position after the chunk that a completion names.
  [[nodiscard]] std::uint32_t after(const ibv_wc& completion) const;

  [[nodiscard]] std::uint32_t free_near_requests() const {
    return near_depth(slots_.count) - (queued_.near_requests - retired_.near_requests);
  }

  void answer(auto& near_sends);
  void retire();
  void queue_chunks(auto& near_sends);
  void queue_inline_chunks(std::uint64_t end);
  void advance_requests(std::uint32_t requests);
  bool may_begin(const wire::Descriptor& descriptor);
  [[nodiscard]] std::uint32_t next_chunk_length(const wire::Descriptor& descriptor) const;
  bool has_tokens_for_next_chunk(const wire::Descriptor& descriptor);
  bool queue_staged_chunk(const wire::Descriptor& descriptor, auto& pulls);
  void add_transfers(auto& chain, const Chunk& chunk, std::uint64_t wr_id, ibv_wr_opcode opcode);
  /// Whether the chunk at this position, which is a message, must wait for the opposite lane.
  bool waits_for_opposite(std::uint32_t position);
  [[nodiscard]] bool has_retired(std::uint32_t position) const;
  void forward(auto& far_sends);
  void forward_staged(auto& chain, const Chunk& chunk, std::uint64_t wr_id);
  void repost(auto& receives);
  void report_if_stopped();

  void request_lease(std::uint32_t length);
  void return_lease();

  Side from_;
  bool open_ = false;
  Slots slots_;
  std::uint32_t max_message_size_;

  /// Requests are numbered from zero, and use the slots in turn. Those before `released_` no longer
  /// need their slots. `next_request_` is the first that has not been split completely, and
  /// `split_bytes_` of it are in chunks already.
  std::uint64_t released_ = 0;
  std::uint64_t next_request_ = 0;
  std::uint32_t split_bytes_ = 0;
  std::uint32_t next_request_slot_ = 0;
  std::uint32_t next_posted_slot_ = 0;
  /// Under a rate limit: the next chunk has been charged, though it may yet wait for staging.
  bool has_tokens_ = false;
  /// No request from this one on is begun.
  std::uint64_t last_ = UINT64_MAX;

  /// Each position is that of the first chunk that has yet to reach its stage.
  Ring<Chunk> chunks_;
  std::uint32_t most_chunks_;
  std::uint32_t pulled_ = 0;
  std::uint32_t forwarded_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t answered_ = 0;
  std::uint32_t arrived_ = 0;
  /// The position after the last chunk whose answer was posted.
  std::uint32_t awaited_ = 0;
  Totals queued_;
  Totals retired_;
  std::uint32_t forwarded_requests_ = 0;

  TunnelLane* opposite_ = nullptr;
  /// Chunks before `barrier_end_` wait until the opposite lane has retired those before `barrier_`.
  std::uint32_t barrier_ = 0;
  std::uint32_t barrier_end_ = 0;
  bool is_at_barrier_ = false;

  /// The status of the first request that has failed.
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  bool far_failed_ = false;
  bool has_reported_stop_ = false;

  StagingArea own_staging_;
  StagingRing staging_;
  BufferLease lease_;
  std::function<void(const Stopped&)> on_stopped_;

  Traffic traffic_;
  StagingCounters counters_;
  Counter lease_uses_;
};

}  // namespace ibrelay::worker
