#pragma once

#include <list>
#include <utility>

namespace ibrelay::worker {

class TunnelLane;

/// The lanes that wait for one of a companion's resources. They take turns, so that a large demand
/// is not starved by small ones.
class LaneQueue {
 public:
  [[nodiscard]] bool empty() const { return lanes_.empty(); }
  [[nodiscard]] const std::list<TunnelLane*>& lanes() const { return lanes_; }

  /// Whether the lane may try to take the resource now.
  [[nodiscard]] bool admits(const TunnelLane& lane) const { return empty() || turn_ == &lane; }
  void end_turn() { turn_ = nullptr; }
  /// Queues a lane that has not had what it wants. `is_queued` is the lane's own flag for this
  /// queue.
  void add(TunnelLane& lane, bool& is_queued) {
    if (std::exchange(is_queued, true)) return;
    if (turn_ != &lane) return lanes_.push_back(&lane);
    lanes_.push_front(std::exchange(turn_, nullptr));
    is_blocked_ = true;
  }
  void remove(TunnelLane& lane) { lanes_.remove(&lane); }

  /// Calls `resume` with each lane in turn, until one still cannot have what it wants. `resume`
  /// must first clear the lane's flag.
  void serve(auto resume) {
    for (is_blocked_ = false; !empty() && !is_blocked_; turn_ = nullptr) {
      turn_ = lanes_.front();
      lanes_.pop_front();
      resume(*turn_);
      has_moved_ |= !is_blocked_;
    }
  }
  /// Whether any lane has left the queue since the last call.
  bool has_moved() { return std::exchange(has_moved_, false); }

 private:
  std::list<TunnelLane*> lanes_;
  TunnelLane* turn_ = nullptr;
  bool is_blocked_ = false;
  bool has_moved_ = false;
};

}  // namespace ibrelay::worker
