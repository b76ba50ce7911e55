// How a TunnelLane drains, and how it leaves its host and its companion.

#include "kinds/tunnel/task/tunnel_lane.hpp"

namespace ibrelay::worker {

void TunnelLane::on_step(Step step) {
  if (step == Step::drain) is_draining_ = is_unusual_ = true;
}

void TunnelLane::close_near_side() {
  if (near_side_ != NearSide::open) return;
  near_side_ = NearSide::closing;
  companion_->free_index(*this, wire::index_of(name_));
  is_draining_ = is_unusual_ = true;
  is_settled_ = false;
}

void TunnelLane::lose_companion() {
  close_near_side();
  flush();
}

void TunnelLane::report_near_side_closed() {
  near_side_ = NearSide::closed;
  retire(staged_bytes_ != 0);
  companion_->remove(*this);
  report([observer = observer_, from = from_,
          completed = static_cast<std::uint32_t>(traffic_.confirmed.get())] {
    observer->on_near_side_closed(from, completed);
  });
}

void TunnelLane::report_if_stopped() {
  if (!is_draining_ && failure_ == IBV_WC_SUCCESS) return;
  if (near_side_ == NearSide::open) {
    const bool has_more = failure_ == IBV_WC_SUCCESS && has_backlog();
    if (has_more || chunks_.begin_position() != (far_failed_ ? completed_ : chunks_.end_position()))
      return;
  } else if (near_side_ != NearSide::unopened) {
    if (near_side_ != NearSide::closed || (completed_ != forwarded_ && !far_failed_)) return;
  }
  if (std::exchange(has_reported_stop_, true)) return;
  report([observer = observer_, event = Stopped{from_, failure_, far_failed_}] {
    observer->on_stopped(event);
  });
}

/// Returns all that the lane holds. Neither of its QPs may have a request that names any of it.
void TunnelLane::leave_companion() {
  if (companion_ == nullptr) return;
  for (std::uint32_t position = answered_; position != chunks_.end_position(); ++position) {
    const Chunk& chunk = chunks_.at(position);
    if (chunk.has(Chunk::is_last)) release(*companion_, chunk.request());
  }
  free_staging(chunks_.end_position());
  drop_backlog();
  close_near_side();
  near_side_ = NearSide::closed;
  companion_->remove(*this);
  std::exchange(companion_, nullptr)->flush();
}

}  // namespace ibrelay::worker
