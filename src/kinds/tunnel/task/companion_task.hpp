#pragma once

#include <memory>
#include <set>
#include <vector>

#include "kinds/tunnel/task/lane_queue.hpp"
#include "kinds/tunnel/task/staging_pool.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"
#include "worker/common/ring.hpp"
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
  template <typename Path>
  class Chain;

  /// The lanes may keep `window` slots between them. The others stay posted, so that no lane can
  /// stop the descriptors of another.
  static std::uint32_t slot_count(std::uint32_t window) {
    return window + std::max(window / 4, 8U);
  }
  static std::uint32_t send_depth(std::uint32_t window) { return window + 4 * wire::max_segments; }

  static std::unique_ptr<CompanionTask> make(std::uint64_t connection, Cqs cqs,
                                             const Wiring& wiring);

  std::size_t complete(std::span<const ibv_wc> completions) override;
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
  /// A lane that holds nothing may also have one of the spare slots.
  bool keep_slot(bool is_lane_idle) {
    if (kept_slots_ >= window_ && !(is_lane_idle && kept_slots_ < window_ + 2 * repost_batch_)) {
      return false;
    }
    ++kept_slots_;
    return true;
  }
  void free_kept_slot(std::uint16_t slot) {
    --kept_slots_;
    free_slots_[free_count_++] = slot;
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

  CompanionTask(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void receive(std::uint16_t slot, std::uint32_t size);
  void on_sent(std::uint16_t sequence);
  void serve_lanes();

  std::vector<TunnelLane*> by_index_;
  Slots slots_;
  std::uint32_t window_;
  std::uint32_t kept_slots_ = 0;
  std::uint32_t repost_batch_;
  std::uint32_t free_count_;
  std::unique_ptr<std::uint16_t[]> free_slots_;

  /// These count the requests of the send queue: all, those up to the last signalled one, and those
  /// that have completed.
  std::uint32_t posted_ = 0;
  std::uint32_t signalled_ = 0;
  std::uint32_t retired_ = 0;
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

template <typename Path>
class CompanionTask::On final : public CompanionTask {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : CompanionTask(connection, cqs, wiring), receives_(wiring.near), sends_(wiring.near) {}

  /// Lanes also call this, at the end of their own flush.
  void flush() override {
    if (has_lanes_to_serve_) [[unlikely]] {
      serve_lanes();
    }
    if (free_count_ >= repost_batch_) repost();
  }
  void set_attached(bool is_attached) override {
    set_each_attached(is_attached, receives_, sends_);
  }

 private:
  friend class Chain<Path>;

  [[gnu::noinline]] void repost() {
    if (is_stopped()) return;
    const auto next_slot = [slot = free_slots_.get()]() mutable { return *slot++; };
    if (!post_receives(from_, receives_, slots_, WorkKind::receive, std::exchange(free_count_, 0),
                       next_slot)) {
      stop_posting();
    }
  }

  typename Path::ReceiveQueue receives_;
  typename Path::SendQueue sends_;
};

/// Builds one lane's requests for the near QP.
template <typename Path>
class CompanionTask::Chain {
 public:
  Chain(On<Path>& task, TunnelLane& lane)
      : task_(task), lane_(lane), chain_(task.sends_, task.context().scratch) {}

  /// Whether the lane may add `count` requests. If not, it is resumed when it may.
  [[gnu::always_inline]] bool has_room_for(std::uint32_t count) {
    LaneQueue& waiting = task_.waiting_[send_queue];
    if (task_.posted_ - task_.retired_ + count <= task_.send_depth_ && waiting.admits(lane_))
        [[likely]] {
      waiting.end_turn();
      if (!chain_.has_room_for(count)) [[unlikely]] {
        finish();
      }
      return true;
    }
    task_.wait_for(send_queue, lane_);
    return false;
  }
  [[gnu::always_inline]] void add(queues::SendRequest request) {
    request.id = task_.id().with(WorkKind::send, static_cast<std::uint16_t>(++task_.posted_));
    chain_.add(request);
  }
  /// Signals the last request, and has its completion passed to the lane.
  [[gnu::always_inline]] void await(Work work, std::uint32_t position) {
    signal({&lane_, work, position});
  }
  /// Call this in place of await() for a request whose completion the lane has no use for.
  [[gnu::always_inline]] void forget() {
    constexpr std::uint32_t signal_interval = 16;
    if (task_.posted_ - task_.signalled_ >= signal_interval) signal({});
  }
  [[gnu::always_inline]] void finish() {
    if (chain_.empty() || task_.is_stopped()) return chain_.abandon();
    task_.context().counters.send_posts.add(1);
    if (const queues::PostError error = chain_.post()) [[unlikely]] {
      task_.fail({task_.from_, Fault::Kind::post, error.code});
    }
  }

 private:
  [[gnu::always_inline]] void signal(Awaited awaited) {
    chain_.signal_last();
    task_.signalled_ = task_.posted_;
    task_.awaited_.push(awaited);
  }

  On<Path>& task_;
  TunnelLane& lane_;
  typename Path::SendQueue::Chain chain_;
};

}  // namespace ibrelay::worker
