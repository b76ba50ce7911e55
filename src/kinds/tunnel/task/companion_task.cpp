#include "kinds/tunnel/task/companion_task.hpp"

#include <cstring>

#include "kinds/tunnel/task/tunnel_lane.hpp"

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
      keepable_slots_(static_cast<std::int32_t>(wiring.window)),
      spare_slots_(static_cast<std::int32_t>(slots_.count - wiring.window) / 2),
      send_limit_(send_depth(wiring.window)),
      send_depth_(send_limit_),
      awaited_(send_depth_),
      from_(wiring.from),
      acknowledges_each_(wiring.acknowledges_each),
      staging_(wiring.staging),
      on_shortage_(wiring.on_shortage) {}

std::unique_ptr<CompanionTask> CompanionTask::make(std::uint64_t connection, Cqs cqs,
                                                   const Wiring& wiring) {
  if (wiring.near.path == DataPath::mlx5) {
    return std::make_unique<On<mlx5::Rings>>(connection, cqs, wiring);
  }
  return std::make_unique<On<queues::Verbs>>(connection, cqs, wiring);
}

template <typename Path>
std::size_t CompanionTask::On<Path>::complete(std::span<const ibv_wc> completions) {
  const ibv_wc* next = completions.data();
  const WorkId work(next->wr_id);
  if (next->status != IBV_WC_SUCCESS) [[unlikely]] {
    on_failure(work.kind() == WorkKind::receive, next->status);
    return 1;
  }
  if (work.kind() != WorkKind::receive) {
    retire_through(work.sequence());
    return 1;
  }
  const ibv_wc* const end = next + completions.size();
  do {
    receive(slots_.at(WorkId(next->wr_id).sequence()), next->byte_len);
  } while (++next != end && next->status == IBV_WC_SUCCESS &&
           work.same_task_and_kind(WorkId(next->wr_id)));
  return static_cast<std::size_t>(next - completions.data());
}

template <typename Path>
void CompanionTask::On<Path>::on_message(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) {
  if constexpr (has_rings) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a WQE carries its address as an integer
    receive(reinterpret_cast<std::byte*>(receives_.address_at(messages_++)), be32toh(entry.length));
  }
}

template <typename Path>
void CompanionTask::On<Path>::on_sent(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) {
  retire_through(be16toh(entry.position));
}

template <typename Path>
void CompanionTask::On<Path>::on_other(const mlx5::Completion& entry, mlx5::Batch& batch) {
  ibv_wc completion{};
  mlx5::decode(entry, completion);
  completion.status == IBV_WC_SUCCESS ? on_message(entry, batch)
                                      : on_failure(!entry.is_of_send_queue(), completion.status);
}

// Each completion asks for one flush at most: that of its lane, which ends with the companion's, or
// else the companion's alone.

[[gnu::always_inline]] inline void CompanionTask::receive(std::byte* slot, std::uint32_t size) {
  const auto& descriptor = *reinterpret_cast<const wire::Descriptor*>(slot);
  if (!wire::is_valid_inline(descriptor, size) || is_stopped()) [[unlikely]] {
    return receive_unusual(slot, size);
  }
  pass_on(descriptor);
}

[[gnu::noinline]] void CompanionTask::receive_unusual(std::byte* slot, std::uint32_t size) {
  if (is_stopped()) return;
  auto* descriptor = reinterpret_cast<wire::Descriptor*>(slot);
  // A host sends an empty message to learn that its earlier ones have arrived.
  if (size == 0) return drop(*descriptor);
  if (const char* fault = wire::validate_descriptor(*descriptor, size)) {
    fail({from_, Fault::Kind::protocol, 0, fault});
    return flush_later();
  }
  const bool has_both = descriptor->segment_count != 0 && size != descriptor->size();
  pass_on(has_both ? *drop_segments(descriptor) : *descriptor);
}

[[gnu::always_inline]] inline void CompanionTask::pass_on(const wire::Descriptor& descriptor) {
  const std::uint16_t index = wire::index_of(descriptor.lane);
  if (index < by_index_.size() && by_index_[index] != nullptr) [[likely]] {
    return by_index_[index]->receive(descriptor);
  }
  drop(descriptor);
}

[[gnu::noinline]] void CompanionTask::drop(const wire::Descriptor& descriptor) {
  free_slot(descriptor);
  flush_later();
}

[[gnu::noinline]] bool CompanionTask::takes_turn(TunnelLane& lane, std::uint32_t count) {
  LaneQueue& waiting = waiting_[send_queue];
  if (send_limit_ - posted_ < count || !waiting.admits(lane)) {
    wait_for(send_queue, lane);
    return false;
  }
  waiting.end_turn();
  return true;
}

void CompanionTask::retire_through(std::uint16_t sequence) {
  if (is_stopped()) return;
  send_limit_ += static_cast<std::uint16_t>(sequence + 1U + send_depth_ - send_limit_);
  has_freed_ = true;
  const Awaited awaited = awaited_.pop();
  if (awaited.lane != nullptr) return awaited.lane->on_near_done(awaited.work, awaited.position);
  if (has_lanes_to_serve_) flush_later();
}

[[gnu::cold]] void CompanionTask::on_failure(bool is_receive, ibv_wc_status status) {
  fail({from_, is_receive ? Fault::Kind::receive : Fault::Kind::send, status});
  flush_later();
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

template class CompanionTask::On<queues::Verbs>;
template class CompanionTask::On<mlx5::Rings>;

}  // namespace ibrelay::worker
