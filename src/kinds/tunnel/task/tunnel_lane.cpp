#include "kinds/tunnel/task/tunnel_lane.hpp"

#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

using wire::Descriptor;

// What a wr_id's kind means here. Its sequence number is a slot for a descriptor, and otherwise the
// position of a chunk.
constexpr WorkKind descriptor_work = WorkKind::receive;
constexpr WorkKind pull_work = WorkKind::server_receive;
constexpr WorkKind far_work = WorkKind::server_send;
constexpr WorkKind answer_work = WorkKind::send;

/// Staging holds this many chunks of a long transfer, so that both fabrics work at once.
constexpr std::uint32_t chunks_in_staging = 4;

bool has_reached(std::uint32_t position, std::uint32_t goal) {
  return static_cast<std::int32_t>(position - goal) >= 0;
}

/// Calls `visit` with each part of a descriptor's segments that lies in this range of its bytes.
template <typename Visit>
void for_each_part(const Descriptor& descriptor, std::uint32_t offset, std::uint32_t length,
                   Visit visit) {
  for (const wire::Segment& segment : descriptor.segments()) {
    if (length == 0) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const std::uint32_t part = std::min(length, segment.length - offset);
    visit(wire::Segment{segment.address + std::exchange(offset, 0), part, segment.key});
    length -= part;
  }
}

}  // namespace

template <typename NearPath, typename FarPath>
class TunnelLane::On final : public TunnelLane {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : TunnelLane(connection, cqs, wiring),
        descriptors_(wiring.near),
        near_sends_(wiring.near),
        far_sends_(wiring.far) {}

  void flush() override {
    answer(near_sends_);
    retire();
    if (opposite_->is_at_barrier_ && has_retired(opposite_->barrier_)) [[unlikely]] {
      opposite_->is_at_barrier_ = false;
      opposite_->flush();
    }
    if (is_stopped()) return;
    if (open_ && !far_failed_) {
      queue_chunks(near_sends_);
      forward(far_sends_);
    }
    repost(descriptors_);
    if (failure_ != IBV_WC_SUCCESS || last_ != UINT64_MAX) [[unlikely]] {
      report_if_stopped();
    }
  }

  void set_attached(bool is_attached) override {
    // The opposite lane may stay on the worker for longer, and must not flush this one.
    if (!is_attached) is_at_barrier_ = false;
    set_each_attached(is_attached, descriptors_, near_sends_, far_sends_);
  }

 private:
  typename NearPath::ReceiveQueue descriptors_;
  typename NearPath::SendQueue near_sends_;
  typename FarPath::SendQueue far_sends_;
};

/// Builds the work requests for one QP, and signals the last of each post.
template <typename SendQueue>
class TunnelLane::Chain : public SendQueue::Chain {
 public:
  Chain(TunnelLane& lane, SendQueue& sends, Side side)
      : SendQueue::Chain(sends, lane.context().scratch), lane_(lane), side_(side) {}

  /// Keeps the next `count` requests in one post, so that only the last of them can be signalled.
  [[gnu::always_inline]] void make_room(std::size_t count) {
    if (!this->has_room_for(count)) [[unlikely]] {
      finish();
    }
  }
  [[gnu::always_inline]] void finish() {
    if (this->empty() || lane_.is_stopped()) return this->abandon();
    this->signal_last();
    lane_.context().counters.send_posts.add(1);
    if (const queues::PostError post_error = this->post()) [[unlikely]] {
      lane_.stop_with({side_, Fault::Kind::post, post_error.code});
    }
  }

 private:
  TunnelLane& lane_;
  Side side_;
};

TunnelLane::TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      from_(wiring.from),
      slots_(wiring.slots),
      max_message_size_(wiring.max_message_size),
      chunks_(far_depth(slots_.count)),
      most_chunks_(far_depth(slots_.count)),
      own_staging_{wiring.staging, wiring.near.lkey, wiring.far.lkey},
      staging_(own_staging_),
      lease_(*this, wiring.from),
      on_stopped_(wiring.on_stopped) {
  traffic_.fewest_credits.set(slots_.count);
}

std::size_t TunnelLane::complete(std::span<const ibv_wc> completions) {
  flush_later();
  const ibv_wc& first = completions.front();
  const WorkId work(first.wr_id);
  if (first.status != IBV_WC_SUCCESS) [[unlikely]] {
    fail(first);
  } else if (work.kind() == descriptor_work) {
    return receive(completions);
  } else if (work.kind() == far_work) {
    completed_ = after(first);
  } else if (work.kind() == answer_work) {
    arrived_ = after(first);
  } else {
    pulled_ = after(first);
  }
  return 1;
}

std::size_t TunnelLane::receive(std::span<const ibv_wc> completions) {
  if (is_stopped()) return 1;
  const WorkId first(completions.front().wr_id);
  const Slots slots = slots_;
  std::size_t count = 0;
  std::uint64_t bytes = 0;
  for (const ibv_wc& completion : completions) {
    const WorkId work(completion.wr_id);
    if (completion.status != IBV_WC_SUCCESS || !first.same_task_and_kind(work)) break;
    const auto& descriptor = *reinterpret_cast<const Descriptor*>(slots.at(work.sequence()));
    // An empty write with immediate data also takes a receive, and fails here for its length.
    if (const char* fault = wire::validate_descriptor(descriptor, completion.byte_len))
        [[unlikely]] {
      stop_with({from_, Fault::Kind::protocol, 0, fault});
      return count + 1;
    }
    bytes += descriptor.length;
    ++count;
  }
  traffic_.count_arrivals(count, bytes);
  return count;
}

std::uint32_t TunnelLane::after(const ibv_wc& completion) const {
  return chunks_.begin_position() + chunks_.count_through(WorkId(completion.wr_id).sequence());
}

void TunnelLane::fail(const ibv_wc& completion) {
  const WorkKind kind = WorkId(completion.wr_id).kind();
  if (kind != far_work) {
    return stop_with({from_, kind == descriptor_work ? Fault::Kind::receive : Fault::Kind::send,
                      completion.status});
  }
  if (std::exchange(far_failed_, true)) return;
  // The chunks before the failed one have completed, and must still be answered.
  completed_ = after(completion) - 1;
  failure_ = completion.status != IBV_WC_WR_FLUSH_ERR ? completion.status : IBV_WC_RETRY_EXC_ERR;
}

void TunnelLane::on_step(Step step) {
  if (step == Step::open) open_ = true;
  if (step == Step::drain) last_ = traffic_.received.get();
}

void TunnelLane::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  if (command.kind != LeaseCommand::Kind::grant) return;
  const RegisteredMemory& leased = lease_.memory();
  staging_ = StagingRing({leased.bytes, leased.lkeys[from_], leased.lkeys[opposite(from_)]});
}

void TunnelLane::answer(auto& near_sends) {
  const std::uint32_t end = completed_;
  if (answered_ == end) return;
  Chain chain(*this, near_sends, from_);
  const ibv_sge nothing{slots_.address(0), 0, near_sends.lkey()};
  const std::uint64_t first_id = id().with(answer_work, 0);
  const Ring<Chunk>::View chunks = chunks_.view();
  std::uint32_t awaited = awaited_;
  for (std::uint32_t position = answered_; position != end; ++position) {
    const Chunk& chunk = chunks[position];
    if (!chunk.has_answer()) continue;
    awaited = position + 1;
    const std::uint64_t wr_id = first_id | static_cast<std::uint16_t>(position);
    if ((chunk.flags & Chunk::pushes) == 0) {
      chain.make_room(1);
      chain.send(wr_id, nothing, 0);
      continue;
    }
    chain.make_room(chunk.descriptor->segment_count + 1U);
    add_transfers(chain, chunk, wr_id, IBV_WR_RDMA_WRITE);
    if ((chunk.flags & Chunk::acknowledges) != 0) chain.send(wr_id, nothing, 0);
    chain.signal_last();
    counters_.pushed_bytes.add(chunk.length);
  }
  chain.finish();
  awaited_ = awaited;
  answered_ = end;
  released_ += chunks[end - 1].through.requests - static_cast<std::uint32_t>(released_);
}

void TunnelLane::retire() {
  const std::uint32_t end = arrived_ == awaited_ ? answered_ : arrived_;
  const std::uint32_t begin = chunks_.begin_position();
  if (has_reached(begin, end)) return;
  const Totals through = chunks_.at(end - 1).through;
  traffic_.confirmed.add(through.requests - std::exchange(retired_, through).requests);
  if (staging_.used() != 0) {
    for (std::uint32_t position = begin; position != end; ++position) {
      if (chunks_.at(position).is_staged()) staging_.give_back(chunks_.at(position).block);
    }
    counters_.bytes_in_use.set(staging_.used());
  }
  chunks_.drop(end - begin);
  // A position that lagged by half the range of its type would seem to lead.
  if (arrived_ == awaited_) arrived_ = awaited_ = end;
  if (has_reached(forwarded_, pulled_)) pulled_ = forwarded_;
}

void TunnelLane::queue_chunks(auto& near_sends) {
  if (lease_.state() == BufferLease::State::recalled) [[unlikely]] {
    if (!chunks_.empty()) return;
    return_lease();
  }
  Chain pulls(*this, near_sends, from_);
  const std::uint64_t end = std::min(traffic_.received.get(), last_);
  while (next_request_ < end && chunks_.size() < most_chunks_ && free_near_requests() != 0) {
    const auto& descriptor = *reinterpret_cast<const Descriptor*>(slots_.at(next_request_slot_));
    if (split_bytes_ == 0 && !may_begin(descriptor)) break;
    if (is_paced() && !has_tokens_for_next_chunk(descriptor)) break;
    if (descriptor.segment_count == 0) {
      queue_inline_chunks(is_paced() ? next_request_ + 1 : end);
    } else if (!queue_staged_chunk(descriptor, pulls)) {
      break;
    }
    has_tokens_ = false;
  }
  pulls.finish();
}

inline std::uint32_t TunnelLane::next_chunk_length(const Descriptor& descriptor) const {
  const std::uint32_t rest = descriptor.length - split_bytes_;
  if (descriptor.segment_count == 0 || !wire::is_divisible(descriptor.opcode)) return rest;
  return std::min(rest, static_cast<std::uint32_t>(own_staging_.bytes.size() / chunks_in_staging));
}

/// A long transfer is charged chunk by chunk, so that a rate limit spreads it out evenly.
[[gnu::noinline]] bool TunnelLane::has_tokens_for_next_chunk(const Descriptor& descriptor) {
  if (has_tokens_) return true;
  Demand demand{.is_continuation = split_bytes_ != 0};
  demand.bytes[wire::returns_data(descriptor.opcode) ? opposite(from_) : from_] =
      next_chunk_length(descriptor);
  has_tokens_ = allowance(demand) != 0;
  return has_tokens_;
}

/// Batches the next request, which is inline, with the inline ones after it that have no fence.
void TunnelLane::queue_inline_chunks(std::uint64_t end) {
  const auto most = static_cast<std::uint32_t>(
      std::min<std::uint64_t>({end - next_request_, slots_.count - next_request_slot_,
                               most_chunks_ - chunks_.size(), free_near_requests()}));
  const std::byte* slot = slots_.at(next_request_slot_);
  const std::uint32_t stride = slots_.stride;
  const std::uint32_t first = chunks_.end_position();
  const Ring<Chunk>::View chunks = chunks_.view();
  Totals totals = queued_;
  std::uint32_t count = 0;
  for (;;) {
    const auto* descriptor = reinterpret_cast<const Descriptor*>(slot);
    const bool is_signalled = (descriptor->flags & Descriptor::signalled) != 0;
    totals = {totals.requests + 1, totals.near_requests + is_signalled};
    Chunk& chunk = chunks[first + count];
    chunk.descriptor = descriptor;
    chunk.through = totals;
    chunk.flags = is_signalled ? Chunk::acknowledges : Chunk::Flag();
    if (++count == most) break;
    slot += stride;
    const auto& next = *reinterpret_cast<const Descriptor*>(slot);
    if ((next.segment_count | next.status | (next.flags & Descriptor::fenced)) != 0) break;
  }
  chunks_.grow(count);
  queued_ = totals;
  advance_requests(count);
}

void TunnelLane::advance_requests(std::uint32_t requests) {
  split_bytes_ = 0;
  next_request_ += requests;
  next_request_slot_ += requests;
  if (next_request_slot_ == slots_.count) next_request_slot_ = 0;
}

bool TunnelLane::may_begin(const Descriptor& descriptor) {
  const bool is_long =
      descriptor.length > std::min<std::size_t>(own_staging_.bytes.size(), max_message_size_) &&
      !wire::is_divisible(descriptor.opcode);
  const bool is_fenced = (descriptor.flags & Descriptor::fenced) != 0;
  if (!is_long && !is_fenced && descriptor.status == IBV_WC_SUCCESS) [[likely]] {
    return true;
  }
  if (descriptor.status != IBV_WC_SUCCESS || (is_long && descriptor.length > max_message_size_)) {
    const auto status = static_cast<ibv_wc_status>(descriptor.status);
    failure_ = status != IBV_WC_SUCCESS ? status : IBV_WC_LOC_LEN_ERR;
    return false;
  }
  if (is_long) lease_uses_.add(1);
  if (is_long && descriptor.length > staging_.size()) {
    if (chunks_.empty()) request_lease(descriptor.length);
    return false;
  }
  // A fenced payload may be what an earlier read has yet to bring back.
  return !is_fenced || chunks_.empty();
}

bool TunnelLane::queue_staged_chunk(const Descriptor& descriptor, auto& pulls) {
  Chunk chunk{
      .descriptor = &descriptor, .offset = split_bytes_, .length = next_chunk_length(descriptor)};
  const bool is_last = chunk.offset + chunk.length == descriptor.length;
  const bool acknowledges = is_last && (descriptor.flags & Descriptor::signalled) != 0;
  chunk.flags = (wire::returns_data(descriptor.opcode) ? Chunk::pushes : Chunk::pulls) |
                (acknowledges ? Chunk::acknowledges : Chunk::Flag());
  std::uint32_t near_requests = acknowledges;
  for_each_part(descriptor, chunk.offset, chunk.length, [&](auto) { ++near_requests; });
  if (near_requests > free_near_requests()) return false;
  const std::optional<StagingRing::Block> block = staging_.take(chunk.length);
  if (!block) return false;

  chunk.block = *block;
  chunk.through = queued_ = {queued_.requests + is_last, queued_.near_requests + near_requests};
  if ((chunk.flags & Chunk::pulls) != 0) {
    pulls.make_room(near_requests);
    const auto sequence = static_cast<std::uint16_t>(chunks_.end_position());
    add_transfers(pulls, chunk, id().with(pull_work, sequence), IBV_WR_RDMA_READ);
    pulls.signal_last();
    counters_.pulled_bytes.add(chunk.length);
  }
  chunks_.push(chunk);
  counters_.bytes_in_use.set(staging_.used());
  split_bytes_ += chunk.length;
  if (is_last) advance_requests(1);
  return true;
}

/// Moves a chunk between staging and the program's memory.
[[gnu::always_inline]] inline void TunnelLane::add_transfers(auto& chain, const Chunk& chunk,
                                                             std::uint64_t wr_id,
                                                             ibv_wr_opcode opcode) {
  std::uint64_t address = staging_.address(chunk.block);
  for_each_part(*chunk.descriptor, chunk.offset, chunk.length, [&](wire::Segment part) {
    chain.add({.id = wr_id,
               .opcode = opcode,
               .buffer = {address, part.length, staging_.area().near_key},
               .remote_address = part.address,
               .remote_key = part.key});
    address += part.length;
  });
}

bool TunnelLane::has_retired(std::uint32_t position) const {
  const std::uint32_t begin = chunks_.begin_position();
  return position - begin - 1 >= completed_ - begin || is_stopped();
}

bool TunnelLane::waits_for_opposite(std::uint32_t position) {
  if (barrier_end_ - position - 1 >= most_chunks_) {
    barrier_ = opposite_->completed_;
    barrier_end_ = chunks_.end_position();
  }
  return is_at_barrier_ = !opposite_->has_retired(barrier_);
}

void TunnelLane::forward(auto& far_sends) {
  Chain chain(*this, far_sends, opposite(from_));
  const std::uint64_t first_id = id().with(far_work, 0);
  const std::uint32_t key = far_sends.lkey();
  const Ring<Chunk>::View chunks = chunks_.view();
  bool is_awaited = false;
  std::uint32_t position = forwarded_;
  for (const std::uint32_t end = chunks_.end_position(); position != end; ++position) {
    const Chunk& chunk = chunks[position];
    const Descriptor& descriptor = *chunk.descriptor;
    const std::uint64_t wr_id = first_id | static_cast<std::uint16_t>(position);
    const ibv_sge payload{reinterpret_cast<std::uintptr_t>(&descriptor + 1), descriptor.length,
                          key};
    // Small writes have a case of their own, because programs send them at the highest rates.
    if (!chunk.is_staged() && descriptor.opcode == IBV_WR_RDMA_WRITE) [[likely]] {
      is_awaited = true;
      chain.make_room(1);
      chain.add({wr_id, IBV_WR_RDMA_WRITE, payload, 0, 0, descriptor.remote_address,
                 descriptor.remote_key});
      continue;
    }
    if ((chunk.flags & Chunk::pulls) != 0 && has_reached(position, pulled_)) break;
    const auto opcode = static_cast<ibv_wr_opcode>(descriptor.opcode);
    if (!wire::is_divisible(opcode) && !wire::is_atomic(opcode) && waits_for_opposite(position))
      break;
    // This request may wait for ever for a receive, so the one before it gets its own completion.
    if (!wire::is_divisible(opcode) && is_awaited) chain.signal_last();
    is_awaited = wire::is_divisible(opcode) || chunk.has_answer();

    chain.make_room(1);
    if (chunk.is_staged()) {
      forward_staged(chain, chunk, wr_id);
      continue;
    }
    chain.add({wr_id, opcode, payload, unsigned{descriptor.flags} & Descriptor::solicited,
               descriptor.immediate, descriptor.remote_address, descriptor.remote_key});
  }
  if (position == forwarded_) return;
  forwarded_ = position;
  const std::uint32_t requests = chunks[position - 1].through.requests;
  traffic_.sent.add(requests - std::exchange(forwarded_requests_, requests));
  chain.finish();
}

[[gnu::always_inline]] inline void TunnelLane::forward_staged(auto& chain, const Chunk& chunk,
                                                              std::uint64_t wr_id) {
  const Descriptor& descriptor = *chunk.descriptor;
  const queues::SendRequest request{
      .id = wr_id,
      .opcode = static_cast<ibv_wr_opcode>(descriptor.opcode),
      .buffer = {staging_.address(chunk.block), chunk.length, staging_.area().far_key},
      // Every staged chunk is signalled, so that its memory can be reused at once.
      .flags = (unsigned{descriptor.flags} & Descriptor::solicited) | IBV_SEND_SIGNALED,
      .immediate = descriptor.immediate,
      .remote_address = descriptor.remote_address + chunk.offset,
      .remote_key = descriptor.remote_key};
  if (wire::is_atomic(descriptor.opcode)) {
    chain.add_atomic(request, descriptor.compare_add, descriptor.swap);
  } else {
    chain.add(request);
  }
}

void TunnelLane::repost(auto& receives) {
  const std::uint64_t count = released_ + slots_.count - traffic_.granted.get();
  if (count == 0) return;
  traffic_.granted.add(count);
  const auto next_slot = [slot = next_posted_slot_, slots = slots_.count]() mutable {
    return std::exchange(slot, slot + 1 == slots ? 0 : slot + 1);
  };
  next_posted_slot_ = static_cast<std::uint32_t>((next_posted_slot_ + count) % slots_.count);
  if (!post_receives(from_, receives, slots_, descriptor_work, count, next_slot)) stop_posting();
}

void TunnelLane::report_if_stopped() {
  const bool has_more = failure_ == IBV_WC_SUCCESS && open_ && next_request_ < last_;
  const std::uint32_t end = far_failed_ ? completed_ : chunks_.end_position();
  if (has_more || chunks_.begin_position() != end || std::exchange(has_reported_stop_, true))
    return;
  report([this, event = Stopped{from_, failure_, far_failed_}] { on_stopped_(event); });
}

void TunnelLane::request_lease(std::uint32_t length) {
  if (lease_.state() == BufferLease::State::requested) return;
  if (lease_.state() != BufferLease::State::none) return_lease();
  counters_.waits.add(1);
  // Room for several messages keeps both fabrics busy. Very long ones make do with less.
  constexpr std::uint64_t enough = 32 << 20;
  const std::uint64_t least = os::round_up(std::uint64_t{length}, os::page_size);
  lease_.request(least, std::max(least, std::min(chunks_in_staging * least, enough)));
}

void TunnelLane::return_lease() {
  staging_ = StagingRing(own_staging_);
  lease_.give_back();
}

std::unique_ptr<TunnelLane> TunnelLane::make(std::uint64_t connection, Cqs cqs,
                                             const Wiring& wiring) {
  return make_for_paths<TunnelLane, On>(wiring.near, wiring.far, connection, cqs, wiring);
}

}  // namespace ibrelay::worker
