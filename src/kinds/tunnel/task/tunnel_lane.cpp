#include "kinds/tunnel/task/tunnel_lane.hpp"

#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

using wire::Descriptor;
using Work = CompanionTask::Work;

/// Staging holds this many chunks of a long transfer, so that both fabrics work at once.
constexpr std::uint32_t chunks_in_staging = 4;

bool has_reached(std::uint32_t position, std::uint32_t goal) {
  return static_cast<std::int32_t>(position - goal) >= 0;
}

std::uint64_t address_of(const void* bytes) { return reinterpret_cast<std::uintptr_t>(bytes); }

bool consumes_receive(unsigned opcode) {
  return opcode != IBV_WR_RDMA_WRITE && !wire::returns_data(opcode);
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
      : TunnelLane(connection, cqs, wiring), far_sends_(wiring.far), far_(wiring.far) {}

  void flush() override {
    if (companion_ == nullptr) [[unlikely]] {
      return report_if_stopped();
    }
    auto& companion = static_cast<CompanionTask::On<NearPath>&>(*companion_);
    if (answered_ != completed_) answer(companion);
    if (chunks_.begin_position() != answered_) retire();
    if (next_request_ != ready_) queue_chunks(companion);
    if (forwarded_ != chunks_.end_position()) forward(far_sends_);
    if (announced_ != requests_.end_position()) [[unlikely]] {
      fetch(companion);
    }
    if (is_unusual_) [[unlikely]] {
      finish_unusual_flush(companion);
    }
    if (is_opposite_at_barrier_ && has_acknowledged(opposite_->barrier_)) {
      is_opposite_at_barrier_ = false;
      opposite_->flush();
    }
    companion.flush();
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

  void restart_far_queue() override {
    far_sends_.detach();
    std::destroy_at(&far_sends_);
    std::construct_at(&far_sends_, far_)->attach();
  }

  void set_attached(bool is_attached) override {
    set_each_attached(is_attached, far_sends_);
    if (is_attached) return;
    // The opposite lane may stay on the worker for longer, and must not flush this one.
    opposite_->is_opposite_at_barrier_ = false;
    leave_companion();
  }

 private:
  typename FarPath::SendQueue far_sends_;
  Leg far_;
};

TunnelLane::TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      window_(wiring.window),
      requests_(window_),
      chunks_(far_depth(window_)),
      from_(wiring.from),
      max_message_size_(wiring.max_message_size),
      lease_(*this, wiring.from),
      observer_(wiring.observer) {
  traffic_.fewest_credits.set(window_);
  traffic_.granted.set(window_);
}

std::unique_ptr<TunnelLane> TunnelLane::make(std::uint64_t connection, Cqs cqs,
                                             const Wiring& wiring) {
  return make_for_paths<TunnelLane, On>({.path = wiring.near_path}, wiring.far, connection, cqs,
                                        wiring);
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

void TunnelLane::on_step(Step step) {
  if (step == Step::drain) is_draining_ = is_unusual_ = true;
}

[[gnu::cold]] void TunnelLane::refuse(const char* fault) {
  companion_->fail({from_, Fault::Kind::protocol, 0, fault});
}

std::size_t TunnelLane::complete(std::span<const ibv_wc> completions) {
  const ibv_wc& completion = completions.front();
  flush_later();
  if (completion.status == IBV_WC_SUCCESS) [[likely]] {
    completed_ =
        chunks_.begin_position() + chunks_.count_through(WorkId(completion.wr_id).sequence());
  } else {
    fail_far_side(completion);
  }
  return 1;
}

[[gnu::cold]] void TunnelLane::fail_far_side(const ibv_wc& completion) {
  const WorkId work(completion.wr_id);
  if (work.kind() == WorkKind::probe || std::exchange(far_failed_, true)) return;
  // The chunks before the failed one have completed, and must still be answered.
  completed_ = chunks_.begin_position() + chunks_.count_through(work.sequence()) - 1;
  failure_ = completion.status != IBV_WC_WR_FLUSH_ERR ? completion.status : IBV_WC_RETRY_EXC_ERR;
  is_unusual_ = true;
}

void TunnelLane::on_near_done(Work work, std::uint32_t position) {
  flush_later();
  switch (work) {
    case Work::fetch: return accept_fetched();
    case Work::pull: pulled_ = position; return;
    case Work::answer: arrived_ = position; return;
    case Work::last: return report_near_side_closed();
  }
}

/// One acknowledgement stands for all the signalled requests that have completed, unless the host
/// wants one for each.
[[gnu::always_inline]] inline void TunnelLane::answer(auto& companion) {
  if (near_side_ != NearSide::open) [[unlikely]] {
    return;
  }
  CompanionTask::Chain chain(companion, *this);
  const Ring<Chunk>::View chunks = chunks_.view();
  const bool acknowledges_each = companion.acknowledges_each();
  const std::uint32_t end = completed_;
  std::uint32_t position = answered_;
  std::uint32_t signalled = 0;
  bool has_message = false;
  const auto acknowledge = [&]() __attribute__((always_inline)) {
    chain.add({.opcode = IBV_WR_SEND_WITH_IMM,
               .buffer = companion.empty_buffer(),
               .immediate = wire::acknowledgement(name_, std::exchange(signalled, 0))});
    std::exchange(has_message, false) ? chain.await(Work::answer, awaited_ = position)
                                      : chain.forget();
  };
  while (position != end) {
    const Chunk chunk = chunks[position];
    // The room always includes an acknowledgement, so that one can follow wherever the loop ends.
    if (chunk.has(Chunk::pushes)) {
      if (!chain.has_room_for(requests_.at(chunk.request).descriptor->segment_count + 1U)) break;
      add_transfers(chain, chunk, IBV_WR_RDMA_WRITE);
      chain.await(Work::answer, awaited_ = position + 1);
      counters_.pushed_bytes.add(chunk.length);
    } else if (signalled == 0 && chunk.has(Chunk::acknowledges) && !chain.has_room_for(1)) {
      break;
    }
    ++position;
    if (!chunk.has(Chunk::acknowledges)) continue;
    ++signalled;
    has_message |= chunk.has(Chunk::is_message);
    if (acknowledges_each) acknowledge();
  }
  if (signalled != 0) acknowledge();
  chain.finish();
  if (position == answered_) return;
  answered_ = position;
  const std::uint32_t requests = chunks[position - 1].requests_through();
  traffic_.granted.add(requests - requests_.begin_position());
  release_requests(requests);
}

/// Moves a chunk between staging and the program's memory.
[[gnu::always_inline]] inline void TunnelLane::add_transfers(auto& chain, const Chunk& chunk,
                                                             ibv_wr_opcode opcode) {
  const TunnelStaging& staging = staging_of(chunk.block);
  std::uint64_t address = address_of(staging.pools[TunnelStaging::payloads].at(chunk.block));
  for_each_part(*requests_.at(chunk.request).descriptor, chunk.offset, chunk.length,
                [&](wire::Segment part) {
                  chain.add({.opcode = opcode,
                             .buffer = {address, part.length, staging.near_key},
                             .remote_address = part.address,
                             .remote_key = part.key});
                  address += part.length;
                });
}

[[gnu::always_inline]] inline void TunnelLane::release_requests(std::uint32_t end) {
  const Ring<Request>::View requests = requests_.view();
  CompanionTask& companion = *companion_;
  for (std::uint32_t number = requests_.begin_position(); number != end; ++number) {
    const Request& request = requests[number];
    if (request.slot != Request::fetched) [[likely]] {
      companion.free_kept_slot(request.slot);
    } else if (request.block.units != 0) {
      give_back(TunnelStaging::descriptors, request.block);
    }
  }
  requests_.drop(end - requests_.begin_position());
}

[[gnu::always_inline]] inline void TunnelLane::retire() {
  const std::uint32_t begin = chunks_.begin_position();
  const std::uint32_t end = arrived_ == awaited_ ? answered_ : arrived_;
  if (has_reached(begin, end)) return;
  const Ring<Chunk>::View chunks = chunks_.view();
  const auto confirmed = static_cast<std::uint32_t>(traffic_.confirmed.get());
  traffic_.confirmed.add(chunks[end - 1].requests_through() - confirmed);
  for (std::uint32_t position = begin; staged_bytes_ != 0 && position != end; ++position) {
    const Chunk& chunk = chunks[position];
    if (!chunk.has(Chunk::pulls | Chunk::pushes)) continue;
    give_back(TunnelStaging::payloads, chunk.block);
    counters_.bytes_in_use.set(staged_bytes_ -= chunk.length);
  }
  chunks_.drop(end - begin);
  // A position that lagged by half the range of its type would seem to lead.
  if (arrived_ == awaited_) arrived_ = awaited_ = end;
  if (has_reached(forwarded_, pulled_)) pulled_ = forwarded_;
}

[[gnu::always_inline]] inline void TunnelLane::queue_chunks(auto& companion) {
  if (!is_unusual_ && !is_paced()) [[likely]] {
    queue_inline_chunks(ready_ - next_request_, /*are_checked=*/false);
  }
  if (next_request_ != ready_) queue_checked_chunks(companion);
}

/// Queues up to `most` requests whose payloads are inline. Unless they have passed may_begin(), it
/// stops at the first that needs to.
[[gnu::always_inline]] inline void TunnelLane::queue_inline_chunks(std::uint32_t most,
                                                                   bool are_checked) {
  const Ring<Request>::View requests = requests_.view();
  const Ring<Chunk>::View chunks = chunks_.view();
  const std::uint32_t first = next_request_;
  const std::uint32_t end = first + std::min(most, far_depth(window_) - chunks_.size());
  std::uint32_t position = chunks_.end_position();
  std::uint32_t number = first;
  std::uint64_t bytes = 0;
  for (; number != end; ++number) {
    const Descriptor& descriptor = *requests[number].descriptor;
    const unsigned flags = descriptor.flags;
    if (!are_checked &&
        (descriptor.segment_count | descriptor.status | (flags & Descriptor::fenced)) != 0) {
      break;
    }
    bytes += descriptor.length;
    Chunk& chunk = chunks[position++];
    chunk.request = number;
    chunk.flags = Chunk::is_last | (flags & Chunk::acknowledges);
  }
  next_request_ = number;
  chunks_.grow(number - first);
  if (number != first) traffic_.count_arrivals(number - first, bytes);
}

[[gnu::noinline]] void TunnelLane::queue_checked_chunks(auto& companion) {
  while (next_request_ != ready_ && chunks_.size() < far_depth(window_)) {
    const Descriptor& descriptor = *requests_.at(next_request_).descriptor;
    if (!may_begin(descriptor) || (is_paced() && !has_tokens_for_next_chunk(descriptor))) return;
    if (descriptor.segment_count == 0) {
      queue_inline_chunks(1, /*are_checked=*/true);
    } else if (!queue_staged_chunk(descriptor, companion)) {
      return;
    }
    has_tokens_ = false;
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

bool TunnelLane::queue_staged_chunk(const Descriptor& descriptor, auto& companion) {
  const std::uint32_t length = next_chunk_length(descriptor);
  const bool pulls = !wire::returns_data(descriptor.opcode);
  CompanionTask::Chain chain(companion, *this);
  if (pulls && !chain.has_room_for(descriptor.segment_count)) return false;
  const std::optional<Block> block = take(TunnelStaging::payloads, length);
  if (!block) return false;

  Chunk chunk{next_request_, pulls ? Chunk::pulls : Chunk::pushes, *block, split_bytes_, length};
  if (split_bytes_ == 0) traffic_.count_arrivals(1, descriptor.length);
  split_bytes_ += length;
  if (split_bytes_ == descriptor.length) {
    chunk.flags |= Chunk::is_last;
    if ((descriptor.flags & Descriptor::signalled) != 0) chunk.flags |= Chunk::acknowledges;
    split_bytes_ = 0;
    ++next_request_;
  }
  chunks_.push(chunk);
  counters_.bytes_in_use.set(staged_bytes_ += length);
  if (!pulls) return true;
  add_transfers(chain, chunk, IBV_WR_RDMA_READ);
  chain.await(Work::pull, chunks_.end_position());
  chain.finish();
  counters_.pulled_bytes.add(length);
  return true;
}

bool TunnelLane::has_acknowledged(std::uint32_t messages) const {
  if (near_side_ != NearSide::open || far_failed_) return true;
  for (std::uint32_t position = chunks_.begin_position(); position != forwarded_; ++position) {
    const Chunk& chunk = chunks_.at(position);
    if (!chunk.has(Chunk::is_message)) continue;
    if (has_reached(chunk.offset, messages)) return true;
    if (chunk.has(Chunk::acknowledges)) return false;
  }
  return true;
}

bool TunnelLane::waits_for_opposite(const Descriptor& descriptor) {
  barrier_ = descriptor.messages_received();
  if (barrier_ == passed_barrier_) return false;
  opposite_->is_opposite_at_barrier_ = !opposite_->has_acknowledged(barrier_);
  if (opposite_->is_opposite_at_barrier_) return true;
  passed_barrier_ = barrier_;
  return false;
}

[[gnu::always_inline]] inline void TunnelLane::forward(auto& far_sends) {
  if (far_failed_ || is_stopped()) [[unlikely]] {
    return;
  }
  auto chain = queues::chain_for(far_sends, context().scratch);
  const Ring<Chunk>::View chunks = chunks_.view();
  const Ring<Request>::View requests = requests_.view();
  const std::uint64_t first_id = id().with(WorkKind::send, 0);
  const std::uint32_t shared_key = companion_->staging().far_key;
  bool is_awaited = false;
  std::uint32_t position = forwarded_;
  for (const std::uint32_t end = chunks_.end_position(); position != end; ++position) {
    Chunk& chunk = chunks[position];
    const Request& source = requests[chunk.request];
    const Descriptor& descriptor = *source.descriptor;
    if (!chain.has_room_for(1)) [[unlikely]] {
      post(chain);
      is_awaited = false;
    }
    queues::SendRequest request{
        .id = first_id | static_cast<std::uint16_t>(position),
        .opcode = IBV_WR_RDMA_WRITE,
        .buffer = {address_of(&descriptor + 1), descriptor.length, shared_key},
        .remote_address = descriptor.remote_address,
        .remote_key = descriptor.remote_key};
    if (chunk.has(Chunk::pulls | Chunk::pushes)) {
      if (chunk.has(Chunk::pulls) && has_reached(position, pulled_)) break;
      const TunnelStaging& staging = staging_of(chunk.block);
      request.buffer = {address_of(staging.pools[TunnelStaging::payloads].at(chunk.block)),
                        chunk.length, staging.far_key};
      request.remote_address += chunk.offset;
      // Every staged chunk is signalled, so that its memory can be reused at once.
      request.flags = IBV_SEND_SIGNALED;
    } else if (source.block.is_leased) [[unlikely]] {
      request.buffer.lkey = staging_of(source.block).far_key;
    } else if (descriptor.opcode == IBV_WR_RDMA_WRITE) [[likely]] {
      // Here the opcode is a constant, which makes the WQE much cheaper to write.
      is_awaited = true;
      chain.add(request);
      continue;
    }
    if (consumes_receive(descriptor.opcode)) {
      if (waits_for_opposite(descriptor)) break;
      chunk.flags |= Chunk::is_message;
      chunk.offset = messages_forwarded_++;
      // This request may wait for ever for a receive, so the one before it gets its own completion.
      if (is_awaited) chain.signal_last();
    }
    is_awaited = !chunk.has(Chunk::is_message) || chunk.has(Chunk::acknowledges);
    request.opcode = static_cast<ibv_wr_opcode>(descriptor.opcode);
    request.flags |= unsigned{descriptor.flags} & Descriptor::solicited;
    request.immediate = descriptor.immediate;
    wire::is_atomic(descriptor.opcode)
        ? chain.add_atomic(request, descriptor.compare_add, descriptor.swap)
        : chain.add(request);
  }
  if (position == forwarded_) return;
  forwarded_ = position;
  const auto sent = static_cast<std::uint32_t>(traffic_.sent.get());
  traffic_.sent.add(chunks[position - 1].requests_through() - sent);
  if (!chain.empty()) post(chain);
}

/// Posts a chain on the far QP, and signals its last request.
[[gnu::always_inline]] inline void TunnelLane::post(auto& chain) {
  if (is_stopped()) [[unlikely]] {
    return chain.abandon();
  }
  chain.signal_last();
  context().counters.send_posts.add(1);
  if (const queues::PostError error = chain.post()) [[unlikely]] {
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
  const std::uint32_t first = requests_.end_position() & (ring_.slot_count - 1);
  const std::uint32_t count =
      std::min({announced_ - requests_.end_position(), window_ - requests_.size(),
                ring_.slot_count - first, TunnelStaging::descriptor_bytes / 4 / ring_.slot_size});
  CompanionTask::Chain chain(companion, *this);
  if (count == 0 || !chain.has_room_for(1)) return;
  const std::optional<Block> block = take(TunnelStaging::descriptors, count * ring_.slot_size);
  if (!block) return;
  const TunnelStaging& staging = staging_of(*block);
  const std::byte* const bytes = staging.pools[TunnelStaging::descriptors].at(*block);
  for (std::uint32_t index = 0; index != count; ++index) {
    requests_.push(
        {reinterpret_cast<const Descriptor*>(bytes + std::size_t{index} * ring_.slot_size),
         Request::fetched, index + 1 == count ? *block : Block{{}, block->is_leased}});
  }
  is_fetching_ = true;
  fetch_end_ = requests_.end_position();
  chain.add({.opcode = IBV_WR_RDMA_READ,
             .buffer = {address_of(bytes), count * ring_.slot_size, staging.near_key},
             .remote_address = ring_.address + std::uint64_t{first} * ring_.slot_size,
             .remote_key = ring_.key});
  chain.await(Work::fetch, 0);
  chain.finish();
}

void TunnelLane::accept_fetched() {
  for (std::uint32_t number = ready_; number != fetch_end_; ++number) {
    const Descriptor& descriptor = *requests_.at(number).descriptor;
    if (descriptor.lane != name_ || descriptor.number != number ||
        descriptor.size() > ring_.slot_size) {
      return refuse("the ring does not hold a descriptor that was announced");
    }
    const auto size = static_cast<std::uint32_t>(descriptor.size());
    if (const char* fault = wire::validate_descriptor(descriptor, size)) return refuse(fault);
  }
  is_fetching_ = false;
  ready_ = requests_.end_position();
}

void TunnelLane::close_near_side() {
  if (near_side_ != NearSide::open) return;
  near_side_ = NearSide::closing;
  companion_->free_index(*this, wire::index_of(name_));
  is_draining_ = is_unusual_ = true;
}

void TunnelLane::lose_companion() {
  close_near_side();
  flush();
}

[[gnu::noinline]] void TunnelLane::finish_unusual_flush(auto& companion) {
  if (near_side_ > NearSide::open && near_side_ < NearSide::closed && companion.is_stopped()) {
    report_near_side_closed();
  } else if (near_side_ == NearSide::closing) {
    // A send queue completes in order, so all of the lane's requests are done once this one is.
    CompanionTask::Chain chain(companion, *this);
    if (!chain.has_room_for(1)) return;
    near_side_ = NearSide::awaiting_last;
    chain.add({.opcode = IBV_WR_RDMA_WRITE, .buffer = companion.empty_buffer()});
    chain.await(Work::last, 0);
    chain.finish();
  }
  if (lease_.state() == BufferLease::State::recalled && near_side_ == NearSide::open &&
      chunks_.empty() && split_bytes_ == 0 && !is_fetching_) {
    return_lease();
    is_unusual_ = is_draining_ || failure_ != IBV_WC_SUCCESS;
    return flush();
  }
  report_if_stopped();
}

void TunnelLane::report_near_side_closed() {
  near_side_ = NearSide::closed;
  retire();
  companion_->remove(*this);
  report([observer = observer_, from = from_,
          completed = static_cast<std::uint32_t>(traffic_.confirmed.get())] {
    observer->on_near_side_closed(from, completed);
  });
}

void TunnelLane::report_if_stopped() {
  if (!is_draining_ && failure_ == IBV_WC_SUCCESS) return;
  if (near_side_ == NearSide::open) {
    const bool has_more = failure_ == IBV_WC_SUCCESS && next_request_ != announced_;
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
  while (!chunks_.empty()) {
    const Chunk chunk = chunks_.pop();
    if (chunk.has(Chunk::pulls | Chunk::pushes)) give_back(TunnelStaging::payloads, chunk.block);
  }
  release_requests(requests_.end_position());
  close_near_side();
  near_side_ = NearSide::closed;
  companion_->remove(*this);
  std::exchange(companion_, nullptr)->flush();
}

std::optional<TunnelLane::Block> TunnelLane::take(TunnelStaging::Use use, std::uint32_t length) {
  if (length <= companion_->staging().pools[use].size()) {
    if (const auto block = companion_->take(*this, use, length)) return Block{*block};
  }
  if (!leased_) {
    companion_->wait_for(static_cast<CompanionTask::Resource>(use), *this);
    return std::nullopt;
  }
  lease_uses_.add(1);
  const std::optional<StagingPool::Block> block = leased_->pools[use].take(length);
  return block ? std::optional(Block{*block, true}) : std::nullopt;
}

void TunnelLane::give_back(TunnelStaging::Use use, Block block) {
  block.is_leased ? leased_->pools[use].give_back(block) : companion_->give_back(use, block);
}

void TunnelLane::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  is_unusual_ |= lease_.state() == BufferLease::State::recalled;
  if (command.kind != LeaseCommand::Kind::grant) return;
  const RegisteredMemory& memory = lease_.memory();
  leased_.emplace(memory.bytes, memory.lkeys[from_], memory.lkeys[opposite(from_)]);
  length_to_lease_ = 0;
}

/// Asks for a lease that holds a message of `length_to_lease_`, once any other has been returned.
void TunnelLane::request_lease() {
  lease_.begin_return();
  is_unusual_ |= lease_.state() == BufferLease::State::recalled;
  if (lease_.state() != BufferLease::State::none) return;
  counters_.waits.add(1);
  // Room for several messages keeps both fabrics busy. Very long ones make do with less.
  constexpr std::uint64_t enough = 32 << 20;
  const std::uint64_t least = os::round_up(std::uint64_t{length_to_lease_}, os::page_size);
  const std::uint64_t most = std::max(least, std::min(chunks_in_staging * least, enough));
  lease_.request(least + TunnelStaging::descriptor_bytes, most + TunnelStaging::descriptor_bytes);
}

void TunnelLane::request_relief() {
  if (lease_.state() != BufferLease::State::none || near_side_ != NearSide::open) return;
  counters_.waits.add(1);
  lease_.request(0, companion_->staging().pools[TunnelStaging::payloads].size() +
                        TunnelStaging::descriptor_bytes);
}

/// Descriptors that are in the lease are dropped with all the others, and will be fetched again.
void TunnelLane::return_lease() {
  if (!leased_->pools[TunnelStaging::descriptors].is_unused()) {
    release_requests(requests_.end_position());
    requests_ = Ring<Request>(window_, ready_ = next_request_);
  }
  leased_.reset();
  lease_.give_back();
  if (length_to_lease_ != 0) request_lease();
}

}  // namespace ibrelay::worker
