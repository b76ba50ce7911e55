#include "kinds/tunnel/task/tunnel_lane.hpp"

namespace ibrelay::worker {
namespace {

using wire::Descriptor;
using Work = CompanionTask::Work;

bool has_reached(std::uint32_t position, std::uint32_t goal) {
  return static_cast<std::int32_t>(position - goal) >= 0;
}

std::uint64_t address_of(const void* bytes) { return reinterpret_cast<std::uintptr_t>(bytes); }

bool consumes_receive(unsigned opcode) {
  return opcode != IBV_WR_RDMA_WRITE && !wire::returns_data(opcode);
}

ibv_sge inline_payload(const Descriptor& descriptor, std::uint32_t key) {
  return {address_of(&descriptor + 1), descriptor.length, key};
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
class TunnelLane::On final : public TunnelLane, mlx5::Consumer {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : TunnelLane(connection, cqs, wiring), far_sends_(wiring.far), far_(wiring.far) {}

  void receive(const Descriptor& descriptor) override {
    // A settled lane has a chunk for each request, so this also keeps it within its window.
    if (!is_settled_ || is_stopped() || descriptor.lane != name_ ||
        descriptor.number != next_request_ || !descriptor.has_none_of(Descriptor::fenced) ||
        chunks_.size() >= window_ || !companion_->keep_slot(/*is_lane_idle=*/false)) [[unlikely]] {
      return enqueue(descriptor);
    }
    Chunk& chunk = queue_inline_chunk(descriptor);
    descriptor.opcode == IBV_WR_RDMA_WRITE ? hold_request(chunk, descriptor)
                                           : hold_any_request(chunk, descriptor);
  }

  std::size_t complete(std::span<const ibv_wc> completions) override {
    const ibv_wc& completion = completions.front();
    const WorkId work(completion.wr_id);
    if (completion.status == IBV_WC_SUCCESS) [[likely]] {
      on_far_done(companion(), work.sequence());
    } else if (work.kind() != WorkKind::probe) {
      fail_far_side(work.sequence(), completion.status);
    }
    return 1;
  }

  void flush() override {
    // The worker has posted what a ring held.
    if (!is_ring<decltype(far_sends_)> && far_sends_.is_holding()) {
      count_post(far_sends_.post_held());
      if (is_settled_) return;
    }
    flush_all();
  }

  void write_secret(const Proof& proof) override {
    auto chain = queues::chain_for(far_sends_, context().scratch);
    chain.add_inline({.id = id().with(WorkKind::probe, 0),
                      .opcode = IBV_WR_RDMA_WRITE,
                      .buffer = {address_of(&proof.secret), sizeof(proof.secret)},
                      .remote_address = proof.address,
                      .remote_key = proof.key});
    // If this fails, so does the proof.
    std::ignore = chain.post();
    report([observer = observer_, to = opposite(from_)] { observer->on_secret_posted(to); });
  }

  void restart_far_queue() override { far_sends_ = typename FarPath::SendQueue(far_); }

  void set_attached(bool is_attached) override {
    set_queue_attached(is_attached, far_sends_, far_.qp, *this);
    if (is_attached) return;
    // The opposite lane may stay on the worker for longer, and must not flush this one.
    opposite_->is_opposite_at_barrier_ = false;
    leave_companion();
  }

 private:
  CompanionTask::On<NearPath>& companion() {
    return static_cast<CompanionTask::On<NearPath>&>(*companion_);
  }

  // The far QP is reset after a secret, and each chunk is one WQE. So a WQE's index is the position
  // of its chunk.
  void on_sent(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) override {
    on_far_done(companion(), be16toh(entry.position));
  }
  void on_other(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) override {
    ibv_wc completion{};
    mlx5::decode(entry, completion);
    const bool is_of_secret = forwarded_ == completed_;
    if (!is_of_secret) fail_far_side(be16toh(entry.position), completion.status);
  }
  /// The far QP has no receives.
  void on_message(const mlx5::Completion& /*entry*/, mlx5::Batch& /*batch*/) override {}

  /// Forwards the newest chunk, which is inline, with the doorbell that ends this batch.
  [[gnu::always_inline]] void hold_request(Chunk& chunk, const Descriptor& descriptor) {
    auto chain = queues::chain_for(far_sends_, context().scratch);
    if (!add_request(chain, chunk, descriptor,
                     inline_payload(descriptor, companion_->staging().far_key))) {
      return unsettle();
    }
    traffic_.sent.add(1);
    if constexpr (is_ring<decltype(far_sends_)>) {
      if (!far_sends_.is_holding()) context().post_later(far_sends_);
    } else {
      flush_later();
    }
    chain.hold();
  }
  /// A WQE is much cheaper to write where the opcode is known, so the others get their own copy.
  [[gnu::noinline]] void hold_any_request(Chunk& chunk, const Descriptor& descriptor) {
    hold_request(chunk, descriptor);
  }

  [[gnu::noinline]] void flush_all() {
    if (companion_ == nullptr) return report_if_stopped();
    auto& near = companion();
    if (answered_ != completed_ && near_side_ == NearSide::open) answer<Phase::flush>(near);
    retire(staged_bytes_ != 0);
    queue_chunks(near);
    if (forwarded_ != chunks_.end_position()) forward(far_sends_);
    if (dropped_ != 0) fetch(near);
    if (is_unusual_) finish_unusual_flush(near);
    if (is_opposite_at_barrier_ && has_acknowledged(opposite_->barrier_)) {
      is_opposite_at_barrier_ = false;
      opposite_->flush();
    }
    settle();
    near.flush();
  }

  typename FarPath::SendQueue far_sends_;
  Leg far_;
};

TunnelLane::TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      window_(wiring.window),
      chunks_(far_depth(window_)),
      from_(wiring.from),
      backlog_(window_),
      max_message_size_(wiring.max_message_size),
      lease_(*this, wiring.from),
      observer_(wiring.observer) {
  traffic_.fewest_credits.set(window_);
  traffic_.granted.set(window_);
}

std::unique_ptr<TunnelLane> TunnelLane::make(std::uint64_t connection, Cqs cqs,
                                             const Wiring& wiring) {
  return make_for_paths<TunnelLane, On, mlx5::Rings>({.path = wiring.near_path}, wiring.far,
                                                     connection, cqs, wiring);
}

void TunnelLane::open(CompanionTask& companion, const Source& source) {
  companion_ = &companion;
  name_ = source.lane;
  ring_ = source.ring;
  near_side_ = NearSide::open;
  if (!companion.add(*this, wire::index_of(name_))) refuse("two QPs have the same lane");
  if (companion.is_stopped()) return close_near_side();
  report([observer = observer_, from = from_] { observer->on_opened(from); });
}

[[gnu::cold]] void TunnelLane::refuse(const char* fault) {
  companion_->fail({from_, Fault::Kind::protocol, 0, fault});
}

inline void TunnelLane::settle() {
  is_settled_ = !is_unusual_ && !is_paced() && !is_opposite_at_barrier_ && !has_backlog() &&
                staged_bytes_ == 0 && fetched_blocks_ == 0 &&
                forwarded_ == chunks_.end_position() && answered_ == completed_;
}

/// Leaves a descriptor to the next flush.
[[gnu::noinline]] void TunnelLane::enqueue(const Descriptor& descriptor) {
  unsettle();
  if (!admit(descriptor)) companion_->free_slot(descriptor);
}

inline bool TunnelLane::admit(const Descriptor& descriptor) {
  // A QP that had this lane's index before may have left descriptors on their way.
  if (descriptor.lane != name_ || is_draining_) return false;
  const std::uint32_t skipped = descriptor.number - backlog_end() - dropped_;
  if (skipped > wire::longest_ring) {
    refuse("a descriptor is out of order");
    return false;
  }
  dropped_ += skipped;
  if (dropped_ != 0 || room() == 0 || !companion_->keep_slot(room() == window_)) {
    ++dropped_;
    return false;
  }
  if (ready_ == backlog_.end_position()) ++ready_;
  backlog_.push({&descriptor});
  return true;
}

[[gnu::always_inline]] inline void TunnelLane::on_far_done(auto& companion,
                                                           std::uint16_t sequence) {
  const std::uint32_t count = static_cast<std::uint16_t>(sequence + 1U - completed_);
  completed_ += count;
  IBRELAY_CHECK(completed_ != answered_ && has_reached(forwarded_, completed_));
  if (!is_settled_ || companion.is_stopped() || !companion.is_free_for(count)) [[unlikely]] {
    return unsettle();
  }
  answer<Phase::completion>(companion);
  retire(/*has_staging=*/false);
  companion.end_completion();
}

[[gnu::cold]] void TunnelLane::fail_far_side(std::uint16_t sequence, ibv_wc_status status) {
  unsettle();
  if (std::exchange(far_failed_, true)) return;
  // The chunks before the failed one have completed, and must still be answered.
  completed_ = chunks_.begin_position() + chunks_.count_through(sequence) - 1;
  failure_ = status != IBV_WC_WR_FLUSH_ERR ? status : IBV_WC_RETRY_EXC_ERR;
  is_unusual_ = true;
}

void TunnelLane::on_near_done(Work work, std::uint32_t position) {
  unsettle();
  switch (work) {
    case Work::fetch: return accept_fetched();
    case Work::pull: pulled_ = position; return;
    case Work::answer:
      arrived_ = position;
      --answers_awaited_;
      return;
    case Work::last: return report_near_side_closed();
  }
}

/// One acknowledgement stands for all the signalled requests that have completed, unless the host
/// wants one for each.
template <TunnelLane::Phase phase>
[[gnu::always_inline]] inline void TunnelLane::answer(auto& companion) {
  // Only a settled lane answers as it handles a completion, and it has made sure of the room.
  constexpr bool is_settled = phase == Phase::completion;
  std::uint32_t signalled = 0;
  unsigned their_flags = 0;
  const auto acknowledge = [&]() __attribute__((always_inline)) {
    companion.template send<phase>(
        {.opcode = IBV_WR_SEND_WITH_IMM,
         .buffer = companion.empty_buffer(),
         .immediate = wire::acknowledgement(name_, std::exchange(signalled, 0))});
    (std::exchange(their_flags, 0) & Chunk::is_message) != 0 ? await_answer(companion, answered_)
                                                             : companion.forget();
  };
  do {
    const Chunk& chunk = chunks_.at(answered_);
    const unsigned flags = chunk.flags;
    const bool acknowledges = (flags & Chunk::acknowledges) != 0;
    if (!is_settled && !(chunk.has(Chunk::pushes) ? push_result(companion)
                                                  : !acknowledges || signalled != 0 ||
                                                        companion.has_room_for(*this, 1))) {
      break;
    }
    ++answered_;
    if (is_settled || chunk.has(Chunk::is_last)) {
      release(companion, is_settled ? Request{chunk.descriptor} : chunk.request());
      traffic_.granted.add(1);
    }
    if (!acknowledges) continue;
    ++signalled;
    their_flags |= flags;
    if (companion.acknowledges_each()) acknowledge();
  } while (answered_ != completed_);
  if (signalled != 0) acknowledge();
}

/// Writes back what the next chunk to be answered has fetched, if there is room.
bool TunnelLane::push_result(auto& companion) {
  const Chunk& chunk = chunks_.at(answered_);
  // The room includes an acknowledgement, so that one can follow wherever answer() stops.
  if (!companion.has_room_for(*this, chunk.descriptor->segment_count + 1U)) return false;
  add_transfers(companion, chunk, IBV_WR_RDMA_WRITE);
  await_answer(companion, answered_ + 1);
  counters_.pushed_bytes.add(chunk.length);
  return true;
}

/// No further chunk is retired until the last request, which answers those before `end`, has
/// completed.
[[gnu::always_inline]] inline void TunnelLane::await_answer(auto& companion, std::uint32_t end) {
  if (answers_awaited_++ == 0) arrived_ = chunks_.begin_position();
  companion.await(this, Work::answer, end);
}

/// Moves a chunk between staging and the program's memory.
[[gnu::always_inline]] inline void TunnelLane::add_transfers(auto& companion, const Chunk& chunk,
                                                             ibv_wr_opcode opcode) {
  const TunnelStaging& staging = staging_of(chunk.block);
  std::uint64_t address = address_of(staging.pools[TunnelStaging::payloads].at(chunk.block));
  for_each_part(*chunk.descriptor, chunk.offset, chunk.length, [&](wire::Segment part) {
    companion.send({.opcode = opcode,
                    .buffer = {address, part.length, staging.near_key},
                    .remote_address = part.address,
                    .remote_key = part.key});
    address += part.length;
  });
}

[[gnu::always_inline]] inline TunnelLane::Chunk& TunnelLane::queue_inline_chunk(
    const Descriptor& descriptor) {
  Chunk& chunk = chunks_.view()[chunks_.end_position()];
  chunks_.grow(1);
  ++next_request_;
  traffic_.count_arrivals(1, descriptor.length);
  chunk.descriptor = &descriptor;
  chunk.flags = Chunk::is_last | (descriptor.flags & Chunk::acknowledges);
  return chunk;
}

[[gnu::always_inline]] inline void TunnelLane::queue_chunks(auto& companion) {
  while (backlog_.begin_position() != ready_ && chunks_.size() < far_depth(window_)) {
    const Request& request = backlog_.front();
    const Descriptor& descriptor = *request.descriptor;
    if (!may_begin(descriptor) || (is_paced() && !has_tokens_for_next_chunk(descriptor))) return;
    Chunk* const chunk = descriptor.segment_count == 0 ? &queue_inline_chunk(descriptor)
                                                       : queue_staged_chunk(descriptor, companion);
    if (chunk == nullptr) return;
    has_tokens_ = false;
    if (request.is_fetched) chunk->flags |= Chunk::is_fetched;
    chunk->fetched_into = request.block;
    if (chunk->has(Chunk::is_last)) backlog_.drop(1);
  }
}

bool TunnelLane::may_begin(const Descriptor& descriptor) {
  if (far_failed_ || is_stopped()) return false;
  if (descriptor.segment_count != 0 && near_side_ != NearSide::open) return false;
  if (split_bytes_ != 0) return true;
  // The least max_message_size is above largest_push, so an inline payload is never too long.
  const bool is_whole = !wire::is_divisible(descriptor.opcode);
  if (descriptor.status != IBV_WC_SUCCESS || (is_whole && descriptor.length > max_message_size_)) {
    const auto status = static_cast<ibv_wc_status>(descriptor.status);
    failure_ = status != IBV_WC_SUCCESS ? status : IBV_WC_LOC_LEN_ERR;
    is_unusual_ = true;
    return false;
  }
  if (lease_.state() == BufferLease::State::recalled) return false;
  const auto holds_it = [&](const TunnelStaging& staging) {
    return descriptor.length <= staging.pools[TunnelStaging::payloads].size();
  };
  if (is_whole && descriptor.segment_count != 0 && !holds_it(companion_->staging()) &&
      !(leased_ && holds_it(*leased_))) {
    length_to_lease_ = descriptor.length;
    request_lease();
    return false;
  }
  // A fenced payload may be what an earlier read has yet to bring back.
  return (descriptor.flags & Descriptor::fenced) == 0 || chunks_.empty();
}

inline std::uint32_t TunnelLane::next_chunk_length(const Descriptor& descriptor) const {
  const std::uint32_t rest = descriptor.length - split_bytes_;
  if (descriptor.segment_count == 0 || !wire::is_divisible(descriptor.opcode)) return rest;
  const std::uint64_t staging = companion_->staging().pools[TunnelStaging::payloads].size();
  return std::min(rest, static_cast<std::uint32_t>(staging / chunks_in_staging));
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

TunnelLane::Chunk* TunnelLane::queue_staged_chunk(const Descriptor& descriptor, auto& companion) {
  const std::uint32_t length = next_chunk_length(descriptor);
  const bool pulls = !wire::returns_data(descriptor.opcode);
  if (pulls && !companion.has_room_for(*this, descriptor.segment_count)) return nullptr;
  const std::optional<Block> block = take(TunnelStaging::payloads, length);
  if (!block) return nullptr;

  // A position that lagged by half the range of its type would seem to lead.
  if (staged_bytes_ == 0 || has_reached(forwarded_, pulled_)) pulled_ = forwarded_;
  chunks_.push(
      {&descriptor, pulls ? Chunk::pulls : Chunk::pushes, {}, *block, {split_bytes_}, length});
  Chunk& chunk = chunks_.at(chunks_.end_position() - 1);
  if (split_bytes_ == 0) traffic_.count_arrivals(1, descriptor.length);
  split_bytes_ += length;
  if (split_bytes_ == descriptor.length) {
    chunk.flags |= Chunk::is_last;
    if ((descriptor.flags & Descriptor::signalled) != 0) chunk.flags |= Chunk::acknowledges;
    split_bytes_ = 0;
    ++next_request_;
  }
  counters_.bytes_in_use.set(staged_bytes_ += length);
  if (pulls) {
    add_transfers(companion, chunk, IBV_WR_RDMA_READ);
    companion.await(this, Work::pull, chunks_.end_position());
    counters_.pulled_bytes.add(length);
  }
  return &chunk;
}

bool TunnelLane::has_acknowledged(std::uint32_t messages) const {
  if (near_side_ != NearSide::open || far_failed_) return true;
  for (std::uint32_t position = chunks_.begin_position(); position != forwarded_; ++position) {
    const Chunk& chunk = chunks_.at(position);
    if (!chunk.has(Chunk::is_message)) continue;
    if (has_reached(chunk.message_number, messages)) return true;
    if (chunk.has(Chunk::acknowledges)) return false;
  }
  return true;
}

[[gnu::always_inline]] inline bool TunnelLane::waits_for_opposite(const Descriptor& descriptor) {
  barrier_ = descriptor.messages_received();
  if (barrier_ == passed_barrier_) return false;
  opposite_->is_opposite_at_barrier_ = !opposite_->has_acknowledged(barrier_);
  if (opposite_->is_opposite_at_barrier_) {
    opposite_->is_settled_ = false;
    return true;
  }
  passed_barrier_ = barrier_;
  return false;
}

[[gnu::always_inline]] inline void TunnelLane::forward(auto& far_sends) {
  if (far_failed_ || is_stopped()) return;
  auto chain = queues::chain_for(far_sends, context().scratch);
  while (forwarded_ != chunks_.end_position()) {
    Chunk& chunk = chunks_.at(forwarded_);
    if (!chain.has_room_for(1)) post(chain);
    const Block home = chunk.has(Chunk::is_fetched) ? chunk.fetched_into : Block();
    ibv_sge buffer = inline_payload(*chunk.descriptor, staging_of(home).far_key);
    if (chunk.has(Chunk::pulls | Chunk::pushes)) {
      if (chunk.has(Chunk::pulls) && has_reached(forwarded_, pulled_)) break;
      const TunnelStaging& staging = staging_of(chunk.block);
      buffer = {address_of(staging.pools[TunnelStaging::payloads].at(chunk.block)), chunk.length,
                staging.far_key};
    }
    if (!add_request(chain, chunk, *chunk.descriptor, buffer)) break;
    traffic_.sent.add(chunk.has(Chunk::is_last));
  }
  if (!chain.empty()) post(chain);
}

/// Adds the far request of the chunk at `forwarded_`, unless that must wait for the opposite lane.
[[gnu::always_inline]] inline bool TunnelLane::add_request(auto& chain, Chunk& chunk,
                                                           const Descriptor& descriptor,
                                                           ibv_sge buffer) {
  const auto opcode = static_cast<ibv_wr_opcode>(descriptor.opcode);
  queues::SendRequest request{
      .id = id().with(WorkKind::send, static_cast<std::uint16_t>(forwarded_)),
      .opcode = opcode,
      .buffer = buffer,
      .immediate = descriptor.immediate,
      .remote_address = descriptor.remote_address,
      .remote_key = descriptor.remote_key};
  if (chunk.has(Chunk::pulls | Chunk::pushes)) {
    request.remote_address += chunk.offset;
    // Every staged chunk is signalled, so that its memory can be reused at once.
    request.flags = IBV_SEND_SIGNALED;
  }
  if (consumes_receive(opcode)) {
    if (waits_for_opposite(descriptor)) return false;
    chunk.flags |= Chunk::is_message;
    chunk.message_number = messages_forwarded_++;
    request.flags |= unsigned{descriptor.flags} & Descriptor::solicited;
    // This request may wait for ever for a receive, so the one before it gets its own completion.
    if (is_last_awaited_) chain.signal_last_unposted();
  }
  is_last_awaited_ = !consumes_receive(opcode) || chunk.has(Chunk::acknowledges);
  ++forwarded_;
  wire::is_atomic(opcode) ? chain.add_atomic(request, descriptor.compare_add, descriptor.swap)
                          : chain.add(request);
  return true;
}

/// Posts a chain on the far QP, and signals its last request.
[[gnu::always_inline]] inline void TunnelLane::post(auto& chain) {
  if (is_stopped()) return chain.abandon();
  chain.signal_last();
  count_post(chain.post());
}

[[gnu::always_inline]] inline void TunnelLane::count_post(queues::PostError error) {
  context().counters.send_posts.add(1);
  if (error) [[unlikely]] {
    stop_with({opposite(from_), Fault::Kind::post, error.code});
  }
}

/// Reads descriptors that the lane has dropped. Their places are taken at once, so that those which
/// the host pushes meanwhile can be kept behind them.
[[gnu::noinline]] void TunnelLane::fetch(auto& companion) {
  if (is_fetching_ || near_side_ != NearSide::open || failure_ != IBV_WC_SUCCESS ||
      lease_.state() == BufferLease::State::recalled) {
    return;
  }
  const std::uint32_t first = backlog_end() & (ring_.slot_count - 1);
  const std::uint32_t count = std::min({dropped_, room(), ring_.slot_count - first,
                                        TunnelStaging::descriptor_bytes / 4 / ring_.slot_size});
  if (count == 0 || !companion.has_room_for(*this, 1)) return;
  const std::optional<Block> block = take(TunnelStaging::descriptors, count * ring_.slot_size);
  if (!block) return;
  const TunnelStaging& staging = staging_of(*block);
  const std::byte* const bytes = staging.pools[TunnelStaging::descriptors].at(*block);
  for (std::uint32_t index = 0; index != count; ++index) {
    backlog_.push(
        {reinterpret_cast<const Descriptor*>(bytes + std::size_t{index} * ring_.slot_size),
         /*is_fetched=*/true, index + 1 == count ? *block : Block{{}, block->is_leased}});
  }
  is_fetching_ = true;
  ++fetched_blocks_;
  dropped_ -= count;
  fetch_end_ = backlog_.end_position();
  companion.send({.opcode = IBV_WR_RDMA_READ,
                  .buffer = {address_of(bytes), count * ring_.slot_size, staging.near_key},
                  .remote_address = ring_.address + std::uint64_t{first} * ring_.slot_size,
                  .remote_key = ring_.key});
  companion.await(this, Work::fetch, 0);
}

void TunnelLane::accept_fetched() {
  for (std::uint32_t position = ready_; position != fetch_end_; ++position) {
    const Descriptor& descriptor = *backlog_.at(position).descriptor;
    const std::uint32_t number = next_request_ + (position - backlog_.begin_position());
    if (descriptor.lane != name_ || descriptor.number != number ||
        descriptor.size() > ring_.slot_size) {
      return refuse("the ring does not hold a descriptor that was announced");
    }
    const auto size = static_cast<std::uint32_t>(descriptor.size());
    if (const char* fault = wire::validate_descriptor(descriptor, size)) return refuse(fault);
  }
  is_fetching_ = false;
  ready_ = backlog_.end_position();
}

[[gnu::noinline]] void TunnelLane::finish_unusual_flush(auto& companion) {
  if (near_side_ > NearSide::open && near_side_ < NearSide::closed && companion.is_stopped()) {
    report_near_side_closed();
  } else if (near_side_ == NearSide::closing) {
    // A send queue completes in order, so all of the lane's requests are done once this one is.
    if (!companion.has_room_for(*this, 1)) return;
    near_side_ = NearSide::awaiting_last;
    companion.send({.opcode = IBV_WR_RDMA_WRITE, .buffer = companion.empty_buffer()});
    companion.await(this, Work::last, 0);
  }
  if (lease_.state() == BufferLease::State::recalled && near_side_ == NearSide::open &&
      chunks_.empty() && split_bytes_ == 0 && !is_fetching_) {
    return_lease();
    is_unusual_ = is_draining_ || failure_ != IBV_WC_SUCCESS;
    return flush();
  }
  report_if_stopped();
}

}  // namespace ibrelay::worker
