#pragma once

#include <memory>
#include <set>
#include <vector>

#include "kinds/tunnel/task/lane_queue.hpp"
#include "kinds/tunnel/task/staging_pool.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"
#include "worker/common/ring.hpp"
#include "worker/data_paths.hpp"
#include "worker/task.hpp"

namespace ibrelay::worker {

/// Serves the near QP, which faces one companion of a host. It passes each descriptor to its lane,
/// and owns all that those lanes share: the receive slots, the send queue and the staging. It runs
/// on the same worker as its lanes, and outlives them.
class CompanionTask : public Task {
 public:
  /// What a lane may have to wait for. The first two are the pools of TunnelStaging.
  enum Resource : std::uint8_t { payloads, descriptors, send_queue };
  static constexpr std::size_t resource_count = 3;
  /// What a lane learns from the completion of one of its requests on the near QP.
  enum class Work : std::uint8_t { fetch, pull, answer, last };
  /// What a lane is doing when it sends a request.
  enum class Phase : std::uint8_t { completion, flush };

  struct Wiring {
    Side from;
    Leg near;
    std::uint32_t window;
    std::byte* slots;
    TunnelStaging staging;
    /// Each signalled request gets an acknowledgement of its own.
    bool acknowledges_each;
    /// It is called on the control thread when lanes wait for staging, and not again before
    /// relieve().
    std::function<void()> on_shortage;
  };
  template <typename Path>
  class On;

  /// The lanes may keep `window` slots between them. The others stay posted, so that no lane can
  /// stop the descriptors of another.
  static std::uint32_t slot_count(std::uint32_t window) {
    return window + std::max(window / 4, 8U);
  }
  static std::uint32_t send_depth(std::uint32_t window) { return window + 4 * wire::max_segments; }

  static std::unique_ptr<CompanionTask> make(std::uint64_t connection, Cqs cqs,
                                             const Wiring& wiring);

  void on_step(Step /*step*/) override {}
  /// Stops all work on the near QP, and tells the lanes.
  void shut_down();
  /// If no waiting lane has had staging since the shortage was reported, stalled lanes must hold
  /// it. The waiting ones then ask for leases.
  void relieve();

  // The rest is for lanes.

  using Task::is_stopped;
  /// Returns false if another lane has that index.
  bool add(TunnelLane& lane, std::uint16_t index);
  /// The lane gets no more descriptors, and the host may give its index to another.
  void free_index(TunnelLane& lane, std::uint16_t index);
  void remove(TunnelLane& lane);
  void fail(Fault fault);

  [[nodiscard]] bool acknowledges_each() const { return acknowledges_each_; }
  [[nodiscard]] TunnelStaging& staging() { return staging_; }
  [[nodiscard]] ibv_sge empty_buffer() const { return {slots_.address(0), 0, staging_.near_key}; }
  /// Whether any lane may send `count` requests, with no other waiting for its turn.
  [[nodiscard]] bool is_free_for(std::uint32_t count) const {
    return send_limit_ - posted_ >= count && !has_lanes_to_serve_;
  }
  /// Whether a lane may keep the slot of a descriptor. One that holds nothing may also have one of
  /// the spare slots.
  bool keep_slot(bool is_lane_idle) {
    if (keepable_slots_ <= (is_lane_idle ? -spare_slots_ : 0)) return false;
    --keepable_slots_;
    return true;
  }
  /// Frees the slot that holds this descriptor.
  virtual void free_slot(const wire::Descriptor& descriptor) = 0;
  void count_unkept_slot() { ++keepable_slots_; }
  /// Whether the lane may send `count` requests. If not, it is resumed when it may.
  [[gnu::always_inline]] bool has_room_for(TunnelLane& lane, std::uint32_t count) {
    return is_free_for(count) || takes_turn(lane, count);
  }
  /// Absent if there is no room, or if other lanes were first.
  std::optional<StagingPool::Block> take(TunnelLane& lane, TunnelStaging::Use use,
                                         std::uint32_t length);
  void give_back(TunnelStaging::Use use, StagingPool::Block block) {
    staging_.pools[use].give_back(block);
    has_freed_ = true;
  }
  /// The lane is resumed when its turn comes.
  void wait_for(Resource resource, TunnelLane& lane);

 private:
  struct Awaited {
    /// Null for a request that was signalled only to free its place in the queue.
    TunnelLane* lane;
    Work work;
    std::uint32_t position;
  };

  /// A descriptor starts within this many bytes of its slot.
  static constexpr std::uintptr_t slot_alignment = 64;
  static_assert(wire::largest_push % slot_alignment == 0 &&
                wire::most_gathered * sizeof(wire::Segment) < slot_alignment);

  CompanionTask(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void receive(std::byte* slot, std::uint32_t size);
  void receive_unusual(std::byte* slot, std::uint32_t size);
  void pass_on(const wire::Descriptor& descriptor);
  void drop(const wire::Descriptor& descriptor);
  bool takes_turn(TunnelLane& lane, std::uint32_t count);
  void retire_through(std::uint16_t sequence);
  void on_failure(bool is_receive, ibv_wc_status status);
  void serve_lanes();

  std::vector<TunnelLane*> by_index_;
  Slots slots_;
  /// How many more slots the lanes may keep, and how far below zero idle lanes may take that.
  std::int32_t keepable_slots_;
  std::int32_t spare_slots_;

  /// These count the requests of the send queue: all, those up to the last signalled one, and the
  /// most that fit until another has completed.
  std::uint32_t posted_ = 0;
  std::uint32_t signalled_ = 0;
  std::uint32_t send_limit_;
  std::uint32_t send_depth_;
  Ring<Awaited> awaited_;

  Side from_;
  bool acknowledges_each_;
  bool has_freed_ = false;
  /// Lanes wait for something, or have yet to hear of a failure.
  bool has_lanes_to_serve_ = false;
  bool is_serving_ = false;
  bool has_reported_shortage_ = false;
  TunnelStaging staging_;
  std::array<LaneQueue, resource_count> waiting_;
  std::set<TunnelLane*> lanes_;
  std::function<void()> on_shortage_;
};

/// Adds the work queues. The requests of all lanes are held, and then share one doorbell.
template <typename Path>
class CompanionTask::On final : public CompanionTask, mlx5::Consumer {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : CompanionTask(connection, cqs, wiring),
        sends_(wiring.near),
        receives_(wiring.near),
        qp_(wiring.near.qp),
        free_slots_(has_rings ? 1 : slots_.count) {}

  std::size_t complete(std::span<const ibv_wc> completions) override;
  /// Lanes also call this, at the end of their own flush.
  void flush() override {
    if (has_lanes_to_serve_) [[unlikely]] {
      serve_lanes();
    }
    if (sends_.is_holding()) post();
    if (!has_rings && free_slots_.size() >= static_cast<std::uint32_t>(spare_slots_ / 2)) repost();
  }
  void set_attached(bool is_attached) override {
    set_queue_attached(is_attached, receives_, qp_, *this);
    set_queue_attached(is_attached, sends_, qp_, *this);
    for (std::uint32_t slot = 0; is_attached && slot < slots_.count; ++slot) {
      free_slot(*reinterpret_cast<const wire::Descriptor*>(slots_.at(slot)));
    }
  }

  /// A ring takes a receive for less than it would cost to queue the slot.
  void free_slot(const wire::Descriptor& descriptor) override {
    const std::uint64_t slot =
        reinterpret_cast<std::uintptr_t>(&descriptor) & ~(slot_alignment - 1);
    if constexpr (has_rings) {
      context().counters.receive_posts.add(1);
      receives_.post(context().scratch, 1, wire::largest_push, [slot] {
        return queues::ReceiveRequest{0, slot};
      });
    } else {
      free_slots_.push(static_cast<std::uint16_t>((slot - slots_.address(0)) / wire::largest_push));
    }
  }

  /// The lane must have asked has_room_for(). The request is held until the lane calls flush() or,
  /// if it is handling a completion, until the end of the batch.
  template <Phase phase = Phase::flush>
  [[gnu::always_inline]] void send(queues::SendRequest request) {
    if constexpr (!has_rings) {
      if (scratch_->is_full()) post();
    } else if constexpr (phase == Phase::completion) {
      if (!sends_.is_holding()) context().post_later(sends_, /*signals_last=*/false);
    }
    request.id = id().with(WorkKind::send, static_cast<std::uint16_t>(posted_++));
    auto chain = queues::chain_for(sends_, *scratch_);
    chain.add(request);
    chain.hold();
  }
  /// A lane calls this last, if it has handled a completion and has asked for no flush.
  void end_completion() {
    if (!has_rings) flush_later();
  }
  /// Signals the last request, and has its completion passed to the lane.
  [[gnu::always_inline]] void await(TunnelLane* lane, Work work, std::uint32_t position) {
    sends_.signal_held();
    signalled_ = posted_;
    awaited_.push({lane, work, position});
  }
  /// Call this in place of await() for a request whose completion the lane has no use for.
  [[gnu::always_inline]] void forget() {
    constexpr std::uint32_t signal_interval = 16;
    if (posted_ - signalled_ >= signal_interval) [[unlikely]] {
      await(nullptr, {}, 0);
    }
  }

 private:
  static constexpr bool has_rings = is_ring<typename Path::SendQueue>;

  void on_message(const mlx5::Completion& entry, mlx5::Batch& batch) override;
  void on_sent(const mlx5::Completion& entry, mlx5::Batch& batch) override;
  void on_other(const mlx5::Completion& entry, mlx5::Batch& batch) override;

  [[gnu::noinline]] void repost() {
    if (!is_stopped() && !post_receives(from_, receives_, slots_, WorkKind::receive,
                                        free_slots_.size(), [this] { return free_slots_.pop(); })) {
      stop_posting();
    }
  }

  [[gnu::always_inline]] void post() {
    if (is_stopped()) [[unlikely]] {
      sends_.abandon_held();
    } else {
      context().counters.send_posts.add(1);
      if (const queues::PostError error = sends_.post_as_held()) [[unlikely]] {
        fail({from_, Fault::Kind::post, error.code});
      }
    }
    if (!has_rings) scratch_->reclaim();
  }

  typename Path::SendQueue sends_;
  typename Path::ReceiveQueue receives_;
  std::uint32_t messages_ = 0;
  const ibv_qp* qp_;
  // These two are for verbs. The worker's scratch has room for one held request for each
  // completion, and one completion here may lead to many.
  Ring<std::uint16_t> free_slots_;
  std::unique_ptr<queues::Scratch> scratch_ = std::make_unique<queues::Scratch>();
};

}  // namespace ibrelay::worker
