#include "kinds/tunnel/task/companion_task.hpp"

#include <cstring>
#include <numeric>

#include "kinds/tunnel/task/tunnel_lane.hpp"
#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

/// Turns a descriptor that came with both its segments and its payload into an inline one, by
/// moving its header up to the payload.
wire::Descriptor* drop_segments(wire::Descriptor* gathered) {
  wire::Descriptor header = *gathered;
  std::byte* const place =
      reinterpret_cast<std::byte*>(gathered) + header.segment_count * sizeof(wire::Segment);
  header.segment_count = 0;
  return static_cast<wire::Descriptor*>(std::memcpy(place, &header, sizeof(header)));
}

}  // namespace

CompanionTask::CompanionTask(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      slots_{wiring.slots, slot_count(wiring.window), wire::largest_push, wire::largest_push},
      window_(wiring.window),
      repost_batch_((slots_.count - window_) / 4),
      free_count_(slots_.count),
      free_slots_(std::make_unique<std::uint16_t[]>(slots_.count)),
      send_depth_(send_depth(window_)),
      awaited_(send_depth_),
      from_(wiring.from),
      acknowledges_each_(wiring.acknowledges_each),
      staging_(wiring.staging),
      on_shortage_(wiring.on_shortage) {
  std::iota(free_slots_.get(), free_slots_.get() + free_count_, 0);
}

std::unique_ptr<CompanionTask> CompanionTask::make(std::uint64_t connection, Cqs cqs,
                                                   const Wiring& wiring) {
  if (wiring.near.path == DataPath::mlx5) {
    return std::make_unique<On<mlx5::Direct>>(connection, cqs, wiring);
  }
  return std::make_unique<On<queues::Verbs>>(connection, cqs, wiring);
}

// Each completion asks for one flush: that of its lane, which ends with the companion's, or else
// the companion's alone.
std::size_t CompanionTask::complete(std::span<const ibv_wc> completions) {
  const ibv_wc& completion = completions.front();
  const WorkId work(completion.wr_id);
  const bool is_receive = work.kind() == WorkKind::receive;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    fail({from_, is_receive ? Fault::Kind::receive : Fault::Kind::send, completion.status});
    flush_later();
  } else if (is_stopped()) [[unlikely]] {
    return 1;
  } else if (is_receive) {
    const ibv_wc* next = completions.data();
    const ibv_wc* const end = next + completions.size();
    do {
      receive(WorkId(next->wr_id).sequence(), next->byte_len);
    } while (++next != end && next->status == IBV_WC_SUCCESS &&
             work.same_task_and_kind(WorkId(next->wr_id)));
    return static_cast<std::size_t>(next - completions.data());
  } else {
    on_sent(work.sequence());
  }
  return 1;
}

[[gnu::always_inline]] inline void CompanionTask::receive(std::uint16_t slot, std::uint32_t size) {
  auto* descriptor = reinterpret_cast<wire::Descriptor*>(slots_.at(slot));
  TunnelLane* lane = nullptr;
  // A host sends an empty message to learn that its earlier ones have arrived.
  if (size != 0) [[likely]] {
    if (const char* fault = wire::validate_descriptor(*descriptor, size)) [[unlikely]] {
      fail({from_, Fault::Kind::protocol, 0, fault});
      return flush_later();
    }
    if (descriptor->segment_count != 0 && size != descriptor->size()) {
      descriptor = drop_segments(descriptor);
    }
    const std::uint16_t index = wire::index_of(descriptor->lane);
    if (index < by_index_.size()) lane = by_index_[index];
  }
  if (lane == nullptr) flush_later();
  if (lane == nullptr || !lane->receive(*descriptor, slot)) free_slots_[free_count_++] = slot;
}

void CompanionTask::on_sent(std::uint16_t sequence) {
  retired_ += static_cast<std::uint16_t>(sequence - retired_);
  has_freed_ = true;
  const Awaited awaited = awaited_.pop();
  awaited.lane != nullptr ? awaited.lane->on_near_done(awaited.work, awaited.position)
                          : flush_later();
}

[[gnu::cold]] void CompanionTask::fail(Fault fault) {
  report_fault(fault);
  shut_down();
}

void CompanionTask::shut_down() {
  stop_posting();
  has_lanes_to_serve_ = has_freed_ = true;
}

bool CompanionTask::add(TunnelLane& lane, std::uint16_t index) {
  lanes_.insert(&lane);
  if (index >= by_index_.size()) by_index_.resize(index + 1U);
  if (by_index_[index] != nullptr) return false;
  by_index_[index] = &lane;
  return true;
}

void CompanionTask::free_index(TunnelLane& lane, std::uint16_t index) {
  if (by_index_[index] == &lane) by_index_[index] = nullptr;
}

void CompanionTask::remove(TunnelLane& lane) {
  lanes_.erase(&lane);
  for (const Resource resource : {payloads, descriptors, send_queue}) {
    if (!std::exchange(lane.is_waiting_for(resource), false)) continue;
    waiting_[resource].remove(lane);
    has_freed_ = true;
  }
}

std::optional<StagingPool::Block> CompanionTask::take(TunnelLane& lane, TunnelStaging::Use use,
                                                      std::uint32_t length) {
  if (!waiting_[use].admits(lane)) return std::nullopt;
  const std::optional<StagingPool::Block> block = staging_.pools[use].take(length);
  if (block) waiting_[use].end_turn();
  return block;
}

void CompanionTask::wait_for(Resource resource, TunnelLane& lane) {
  waiting_[resource].add(lane, lane.is_waiting_for(resource));
  has_lanes_to_serve_ = true;
}

void CompanionTask::serve_lanes() {
  if (std::exchange(is_serving_, true)) return;
  // A lane that is resumed may free what another waits for.
  while (std::exchange(has_freed_, false)) {
    for (const Resource resource : {send_queue, payloads, descriptors}) {
      waiting_[resource].serve([resource](TunnelLane& lane) {
        lane.is_waiting_for(resource) = false;
        lane.flush();
      });
    }
    if (!is_stopped()) continue;
    for (TunnelLane* lane : std::exchange(lanes_, {})) lane->lose_companion();
  }
  is_serving_ = false;
  const bool is_short = !waiting_[payloads].empty() || !waiting_[descriptors].empty();
  has_lanes_to_serve_ = is_short || !waiting_[send_queue].empty();
  if (is_short && !std::exchange(has_reported_shortage_, true)) {
    for (LaneQueue& waiting : waiting_) waiting.has_moved();
    report(on_shortage_);
  }
}

void CompanionTask::relieve() {
  has_reported_shortage_ = false;
  for (const Resource resource : {payloads, descriptors}) {
    if (waiting_[resource].has_moved()) continue;
    for (TunnelLane* lane : waiting_[resource].lanes()) lane->request_relief();
  }
}

}  // namespace ibrelay::worker
