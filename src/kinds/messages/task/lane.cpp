#include "kinds/messages/task/lane.hpp"

#include <bit>
#include "base/os/check.hpp"
#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

/// Every send is solicited, because a completion does not show whether the original was, and the
/// receiver may be waiting for a solicited event.
constexpr unsigned forwarding_flags = IBV_SEND_SOLICITED;

std::uint64_t send_id_for(const ibv_wc& arrival) {
  static_assert(WorkId().with(WorkKind::receive, 0) == 0);
  return arrival.wr_id | WorkId().with(WorkKind::send, 0);
}

}  // namespace

template <typename IngressPath, typename EgressPath, bool inlines>
class Lane::On final : public Lane, mlx5::Consumer {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : Lane(connection, cqs, wiring),
        sends_(wiring.egress),
        receives_(wiring.ingress),
        slot_size_(wiring.slots.size) {}

  std::size_t complete(std::span<const ibv_wc> completions) override {
    const ibv_wc& first = completions.front();
    const WorkId work(first.wr_id);
    if (first.status == IBV_WC_SUCCESS) [[likely]] {
      if (work.kind() == WorkKind::receive && mode_ == Mode::forwarding) {
        const bool is_last = completions.size() == 1;
        const bool is_alone = is_last || completions[1].wr_id != first.wr_id + 1;
        if (inlines || !is_alone || (first.wc_flags & IBV_WC_WITH_IMM) != 0) {
          return forward_run(completions);
        }
        return is_last && held_in(sends_) == 0 ? forward_last(first) : forward_alone(first);
      }
      if (work.kind() == WorkKind::send && recycling_ != Recycling::in_flush) [[likely]] {
        const std::uint32_t count = confirm_through(work.sequence());
        return count == 1 ? recycle_one() : recycle_run(count);
      }
    }
    return complete_slowly(first);
  }

  void flush() override {
    if (held_sends_ != 0) {
      post_held(sends_);
      if (recycling_ != Recycling::in_flush) [[likely]]
        return;
    }
    flush_slowly();
  }

  void on_step(Step step) override { take_step(sends_, step); }
  void set_attached(bool is_attached) override {
    set_queue_attached(is_attached, receives_, qps_[from_], *this);
    set_queue_attached(is_attached, sends_, qps_[opposite(from_)], *this);
  }

 private:
  void on_message(const mlx5::Completion& entry, mlx5::Batch& batch) override {
    // An empty message has a WQE of another shape, which is left out of this function.
    const std::uint32_t length = be32toh(entry.length);
    if (mode_ != Mode::forwarding || length == 0) [[unlikely]]
      return on_other(entry, batch);
    const auto sequence =
        static_cast<std::uint16_t>(is_ring<decltype(sends_)> ? 0 : traffic_.received.get());
    forward_one(sends_, id().with(WorkKind::send, sequence), length, false,
                WorkerContext::of(batch));
  }
  [[gnu::flatten]] void on_messages(const mlx5::Run& run, mlx5::Batch& batch) override {
    for (mlx5::Run rest = run; rest.count != 0;) {
      if (mode_ != Mode::forwarding) [[unlikely]]
        return Consumer::on_messages(rest, batch);
      const std::size_t count = forward(sends_, rest, WorkerContext::of(batch));
      rest = {&rest[count], rest.stride, rest.count - count};
    }
  }
  void on_sent(const mlx5::Completion& entry, mlx5::Batch& batch) override {
    if constexpr (is_ring<decltype(receives_)>) {
      if (recycling_ == Recycling::by_record) [[likely]] {
        const std::uint32_t count = confirm_through(sequence_of_send(entry));
        receives_.post_through(static_cast<std::uint16_t>(grant(count)));
        return WorkerContext::of(batch).counters.receive_posts.add(1);
      }
    }
    if (recycling_ == Recycling::in_flush) return on_other(entry, batch);
    recycle_run(confirm_through(sequence_of_send(entry)));
  }
  [[gnu::noinline]] void on_other(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) override {
    ibv_wc completion{};
    mlx5::decode(entry, completion);
    // A probe is posted only to an empty queue, so the next completion there is its own.
    completion.wr_id =
        entry.is_of_send_queue()
            ? id().with(probing_ ? WorkKind::probe : WorkKind::send, sequence_of_send(entry))
            : id().with(WorkKind::receive, static_cast<std::uint16_t>(traffic_.received.get()));
    complete({&completion, 1});
  }
  /// Every WQE after the one that has completed is one message, since such a lane has no inline
  /// data.
  [[nodiscard]] std::uint16_t sequence_of_send(const mlx5::Completion& entry) const {
    if constexpr (is_ring<decltype(sends_)>) {
      return static_cast<std::uint16_t>(traffic_.sent.get() - sends_.position() +
                                        be16toh(entry.position));
    }
    return 0;
  }

  // A function without a loop has far fewer registers to save, so a single message has its own.
  [[gnu::noinline, gnu::flatten]] std::size_t forward_run(std::span<const ibv_wc> completions) {
    return forward<inlines>(sends_, completions);
  }
  [[gnu::noinline]] std::size_t forward_alone(const ibv_wc& arrival) {
    forward_one(sends_, send_id_for(arrival), arrival.byte_len, false, context());
    return 1;
  }
  [[gnu::noinline]] std::size_t forward_last(const ibv_wc& arrival) {
    forward_one(sends_, send_id_for(arrival), arrival.byte_len, true, context());
    return 1;
  }
  [[gnu::noinline]] std::size_t recycle_run(std::uint32_t count) {
    repost(receives_, count, slot_size_);
    return 1;
  }
  [[gnu::noinline]] std::size_t recycle_one() {
    repost(receives_, 1, slot_size_);
    return 1;
  }

  [[gnu::noinline]] void flush_slowly() {
    if (resize(receives_, sends_)) repost_free_slots(receives_);
    if (finishing_) report_if_delivered();
    choose_recycling(receives_);
  }

  typename EgressPath::SendQueue sends_;
  [[no_unique_address]] typename IngressPath::ReceiveQueue receives_;
  /// This copy is in a cache line that a repost has touched anyway.
  std::uint32_t slot_size_;
};

Lane::Lane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      from_(wiring.from),
      inline_size_(wiring.inline_size),
      full_window_(wiring.window),
      lease_(*this, wiring.from),
      observer_(*wiring.observer),
      own_slots_(wiring.slots),
      stride_(wiring.slots.stride) {
  static_assert(sizeof(own_slots_) + sizeof(qps_) + sizeof(in_use_) + offsetof(Traffic, received) ==
                os::cache_line);
  IBRELAY_ASSERT(full_window_ <= UINT16_MAX / 2);
  own_lkeys_[from_] = wiring.ingress.lkey;
  own_lkeys_[opposite(from_)] = wiring.egress.lkey;
  qps_[from_] = wiring.ingress.qp;
  qps_[opposite(from_)] = wiring.egress.qp;
  start_ring(wiring.slots);
  early_arrivals_.reserve(slot_count_);
}

inline std::uint64_t Lane::address_of(std::uint32_t slot) const {
  IBRELAY_CHECK(slot < slot_count_);
  return reinterpret_cast<std::uintptr_t>(first_slot_) + std::uint64_t{slot} * stride_;
}

/// The messages must not run past the last slot. Returns whether the sender has no credit left.
[[gnu::always_inline]] inline bool Lane::count_arrivals(std::uint32_t count, std::uint64_t bytes) {
  IBRELAY_CHECK(next_arrival_ + count <= slot_count_);
  next_arrival_ = static_cast<std::uint16_t>(next_arrival_ + count);
  if (next_arrival_ == slot_count_) [[unlikely]]
    next_arrival_ = 0;
  return traffic_.count_arrivals(count, bytes);
}

/// Adds the send that forwards a message from `buffer`. Returns the message's length.
template <bool inlines>
[[gnu::always_inline]] inline std::uint32_t Lane::add_send(auto& chain, const ibv_wc& arrival,
                                                           ibv_sge buffer) const {
  IBRELAY_CHECK(arrival.byte_len <= own_slots_.size || arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  queues::SendRequest request{
      .id = send_id_for(arrival), .buffer = buffer, .flags = forwarding_flags};
  if ((arrival.wc_flags & IBV_WC_WITH_IMM) != 0) [[unlikely]] {
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.immediate = arrival.imm_data;
    // The relay gives out no key that allows a write, so a write that succeeded had no bytes.
    if (arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
      request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
      request.buffer.length = 0;
    }
  } else if (!inlines) {
    chain.send(request.id, buffer, forwarding_flags);
    return buffer.length;
  }
  inlines&& request.buffer.length <= inline_size_ ? chain.add_inline(request) : chain.add(request);
  return request.buffer.length;
}

[[gnu::always_inline]] inline void Lane::forward_one(auto& sends, std::uint64_t work_id,
                                                     std::uint32_t length, bool posts_now,
                                                     WorkerContext& shared) {
  IBRELAY_CHECK(length <= own_slots_.size);
  const std::uint64_t address = address_of(next_arrival_);
  auto chain = queues::chain_for(sends, shared.scratch);
  chain.send(work_id, {address, length, sends.lkey()}, forwarding_flags);
  end_chain(sends, chain, 1, length, posts_now, shared);
}

/// Forwards a run of messages. They are in adjacent slots, since the run ends where the ring wraps.
template <bool inlines>
[[gnu::always_inline]] inline std::size_t Lane::forward(auto& sends,
                                                        std::span<const ibv_wc> completions) {
  auto chain = queues::chain_for(sends, context().scratch);
  const ibv_wc* arrival = completions.data();
  const std::uint64_t first_id = arrival->wr_id;
  IBRELAY_CHECK(WorkId(first_id).sequence() == static_cast<std::uint16_t>(traffic_.received.get()));
  const std::size_t most =
      std::min<std::size_t>(completions.size(), longest_chain_ - held_in(sends));
  // The sequence must not carry into the kind of the wr_id either.
  const std::size_t before_wrap = std::min<std::size_t>(
      slot_count_ - next_arrival_, UINT16_MAX + 1U - WorkId(first_id).sequence());
  const ibv_wc* const end = arrival + std::min(most, before_wrap);
  std::uint64_t work_id = first_id;
  std::uint64_t address = address_of(next_arrival_);
  const std::uint64_t stride = stride_;
  const std::uint32_t key = sends.lkey();
  std::uint64_t bytes = 0;
  do {
    bytes += add_send<inlines>(chain, *arrival, {address, arrival->byte_len, key});
    address += stride;
    ++work_id;
  } while (++arrival != end && arrival->wr_id == work_id && arrival->status == IBV_WC_SUCCESS);
  const auto count = static_cast<std::uint32_t>(work_id - first_id);
  end_chain(sends, chain, count, bytes, count == most && held_in(sends) == 0, context());
  return count;
}

/// The same for a run of CQEs.
[[gnu::always_inline]] inline std::size_t Lane::forward(auto& sends, const mlx5::Run run,
                                                        WorkerContext& shared) {
  const auto count =
      std::min({static_cast<std::uint32_t>(run.count), longest_chain_ - held_in(sends),
                static_cast<std::uint32_t>(slot_count_ - next_arrival_)});
  auto chain = queues::chain_for(sends, shared.scratch);
  auto sequence = static_cast<std::uint16_t>(traffic_.received.get());
  std::uint64_t address = address_of(next_arrival_);
  const std::uint64_t stride = stride_;
  const std::uint32_t key = sends.lkey();
  std::uint64_t bytes = 0;
  std::uint32_t index = 0;
  do {
    const std::uint32_t length = be32toh(run[index].length);
    IBRELAY_CHECK(length <= own_slots_.size);
    chain.send(id().with(WorkKind::send, sequence++), {address, length, key}, forwarding_flags);
    address += stride;
    bytes += length;
  } while (++index != count);
  end_chain(sends, chain, count, bytes, false, shared);
  return count;
}

inline std::uint32_t Lane::held_in(const auto& sends) const {
  if constexpr (is_ring<decltype(sends)>) {
    return sends.held();
  } else {
    return held_sends_;
  }
}

/// Counts the chain's messages, and holds it until the end of the batch in case a later completion
/// lengthens it. `posts_now` means that none can, and that nothing is held.
[[gnu::always_inline]] inline void Lane::end_chain(auto& sends, auto& chain, std::uint32_t count,
                                                   std::uint64_t bytes, bool posts_now,
                                                   WorkerContext& shared) {
  const std::uint32_t held = held_in(sends);
  if constexpr (is_ring<decltype(sends)>) {
    chain.hold();
    if (held == 0) shared.post_later(sends);
    // Posting to a ring cannot fail.
    traffic_.sent.add(count);
  } else if (posts_now) {
    if (count_arrivals(count, bytes) && !uses_whole_window()) [[unlikely]]
      recycle_in_flush();
    return post(chain, count);
  } else {
    chain.hold();
    flush_later();
    held_sends_ = static_cast<std::uint8_t>(held + count);
  }
  if (count_arrivals(count, bytes) || held + count == longest_chain_) [[unlikely]] {
    settle_chain(sends);
  }
}

/// The sender has run out of credit, or the held chain is as long as a chain may be.
[[gnu::noinline]] void Lane::settle_chain(auto& sends) {
  if (held_in(sends) == longest_chain_) {
    if constexpr (is_ring<decltype(sends)>) context().cancel_post(sends);
    post_held(sends);
  }
  if (traffic_.credits() == 0 && !uses_whole_window()) recycle_in_flush();
}

[[gnu::always_inline]] inline void Lane::post(auto& chain, std::uint32_t count) {
  chain.signal_last();
  count_post(chain.post(), count);
}

inline void Lane::post_held(auto& sends) {
  count_post(sends.post_held(), std::exchange(held_sends_, 0));
}

[[gnu::always_inline]] inline void Lane::count_post(queues::PostError post_error,
                                                    std::uint32_t count) {
  context().counters.send_posts.add(1);
  if (post_error) [[unlikely]] {
    return refuse_sends(post_error);
  }
  traffic_.sent.add(count);
  IBRELAY_CHECK(traffic_.sent.get() <= traffic_.received.get());
}

[[gnu::cold, gnu::noinline]] void Lane::refuse_sends(queues::PostError post_error) {
  traffic_.sent.add(post_error.accepted);
  mode_ = Mode::blocked;
  recycling_ = Recycling::in_flush;
  report_fault({opposite(from_), Fault::Kind::post, post_error.code});
}

/// Counts the sends up to a signalled one as acknowledged, and returns their number.
inline std::uint32_t Lane::confirm_through(std::uint16_t sequence) {
  const std::uint64_t before = traffic_.confirmed.get();
  const std::uint32_t count = static_cast<std::uint16_t>(sequence + 1U - before);
  traffic_.confirmed.set(before + count);
  IBRELAY_CHECK(count != 0 && count <= batch_size && before + count <= traffic_.sent.get());
  return count;
}

/// Counts receives as posted, and returns how many have ever been.
inline std::uint64_t Lane::grant(std::uint32_t count) {
  const std::uint64_t granted = traffic_.granted.get() + count;
  traffic_.granted.set(granted);
  // A slot is reposted only once its message has been acknowledged, or will never be sent.
  IBRELAY_CHECK(traffic_.credits() <= slot_count_);
  IBRELAY_CHECK(mode_ == Mode::discarding || granted - traffic_.confirmed.get() <= slot_count_);
  return granted;
}

/// Posts the next slots as one chain of receives.
[[gnu::always_inline]] inline void Lane::repost(auto& receives, std::uint32_t count,
                                                std::uint32_t size) {
  auto sequence = static_cast<std::uint32_t>(grant(count)) - count;
  std::uint32_t slot =
      next_arrival_ + sequence - static_cast<std::uint32_t>(traffic_.received.get());
  const auto next = [&sequence, &slot, slots = std::uint32_t{slot_count_}, first = address_of(0),
                     stride = std::uint64_t{stride_}, first_id = id().with(WorkKind::receive, 0)] {
    if (slot >= slots) slot -= slots;
    return queues::ReceiveRequest{first_id | static_cast<std::uint16_t>(sequence++),
                                  first + slot++ * stride};
  };
  context().counters.receive_posts.add(1);
  if (const int code = receives.post(context().scratch, count, size, next)) [[unlikely]] {
    return refuse_receives(code);
  }
  if constexpr (is_ring<decltype(receives)>) {
    if (recycling_ == Recycling::by_posting && repeats_in(receives))
      recycling_ = Recycling::by_record;
  }
}

/// Whether every WQE of the receive queue names the slot that it will name on the next pass.
inline bool Lane::repeats_in(const auto& receives) const {
  if constexpr (is_ring<decltype(receives)>) {
    // The queue's size is a power of two, so only another one divides it.
    return std::has_single_bit(slot_count_) &&
           traffic_.granted.get() - ring_started_at_ >= receives.size();
  }
  return false;
}

void Lane::choose_recycling(const auto& receives) {
  using State = BufferLease::State;
  const bool is_moving =
      lease_.state() == State::recalled || (lease_.state() == State::granted && !uses_lease());
  if (mode_ != Mode::forwarding || !reposting_ || probing_ || is_paced() || is_moving) {
    recycling_ = Recycling::in_flush;
  } else {
    recycling_ = repeats_in(receives) ? Recycling::by_record : Recycling::by_posting;
  }
}

inline void Lane::recycle_in_flush() {
  recycling_ = Recycling::in_flush;
  flush_later();
}

void Lane::repost_free_slots(auto& receives) {
  while (free_ != 0 && reposting_) {
    const std::uint32_t count =
        credit_allowance(traffic_, from_, std::min<std::uint32_t>(free_, batch_size));
    if (count == 0) return;
    free_ -= count;
    repost(receives, count, own_slots_.size);
  }
}

[[gnu::cold]] void Lane::report_if_delivered() {
  if (traffic_.confirmed.get() != traffic_.received.get()) return;
  finishing_ = false;
  report([this] { observer_.on_leg_drained(); });
}

[[gnu::cold]] void Lane::refuse_receives(int code) {
  reposting_ = false;
  recycling_ = Recycling::in_flush;
  report_fault({from_, Fault::Kind::post, code});
}

/// Each send that is still in flight from the old ring holds back a slot of the new one.
void Lane::start_ring(const Slots& slots) {
  free_ = slots.count - (slot_count_ - free_);
  first_slot_ = slots.base;
  slot_count_ = static_cast<std::uint16_t>(slots.count);
  next_arrival_ = 0;
  ring_started_at_ = traffic_.granted.get();
  longest_chain_ =
      static_cast<std::uint8_t>(std::clamp<std::uint32_t>(slots.count / 2, 1, batch_size));
  in_use_.set(slots.count);
  traffic_.fewest_credits.set(slots.count);
  traffic_.notable_below = UINT32_MAX;
}

/// Requests a lease, or moves between the lane's own ring and the leased one. A posted receive
/// cannot be withdrawn, so the lane moves only when the sender has used the last of the old ring.
/// Returns whether the free slots may be reposted.
bool Lane::resize(auto& receives, auto& sends) {
  using State = BufferLease::State;
  if (mode_ != Mode::forwarding || !reposting_ || own_slots_.count == full_window_) return true;
  const auto move_to = [&](const Slots& slots, const PerSide<std::uint32_t>& lkeys) {
    receives.set_lkey(lkeys[from_]);
    sends.set_lkey(lkeys[opposite(from_)]);
    start_ring(slots);
  };
  const bool is_used_up = traffic_.credits() == 0;
  if (lease_.state() == State::recalled) {
    // The lease ends only when no work request names its memory. A probe names the first slot.
    if (free_ != slot_count_ || probing_) {
      in_use_.set(slot_count_ - free_);
      return false;
    }
    move_to(own_slots_, own_lkeys_);
    lease_.give_back();
  } else if (lease_.state() == State::none && is_used_up) {
    const auto bytes = os::round_up(std::uint64_t{full_window_} * own_slots_.stride, os::page_size);
    lease_.request(bytes, bytes);
  } else if (lease_.state() == State::granted && !uses_lease() && is_used_up) {
    const RegisteredMemory& leased = lease_.memory();
    IBRELAY_CHECK(leased.bytes.size() >= std::size_t{full_window_} * own_slots_.stride);
    move_to({leased.bytes.data(), full_window_, own_slots_.size, own_slots_.stride}, leased.lkeys);
  }
  return true;
}

void Lane::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  if (lease_.state() == BufferLease::State::recalled && !uses_lease()) lease_.give_back();
}

/// Handles any completion but a message to forward, or an acknowledgement to recycle at once.
[[gnu::noinline]] std::size_t Lane::complete_slowly(const ibv_wc& completion) {
  recycle_in_flush();
  const WorkId work(completion.wr_id);
  if (completion.status != IBV_WC_SUCCESS) {
    fail(completion);
  } else if (work.kind() == WorkKind::receive) {
    hold_or_discard(completion);
  } else if (work.kind() == WorkKind::send) {
    const std::uint32_t count = confirm_through(work.sequence());
    if (mode_ != Mode::discarding) free_ += count;
  } else {
    probing_ = false;
  }
  return 1;
}

void Lane::hold_or_discard(const ibv_wc& arrival) {
  count_arrivals(1, arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0 : arrival.byte_len);
  if (mode_ == Mode::discarding) ++free_;
  if (mode_ == Mode::holding) {
    if (early_arrivals_.empty() && from_ == Side::client) report(CommEstablished{});
    early_arrivals_.push_back(arrival);
  }
}

void Lane::fail(const ibv_wc& completion) {
  const WorkKind kind = WorkId(completion.wr_id).kind();
  if (kind == WorkKind::receive) {
    reposting_ = false;
    report_fault({from_, Fault::Kind::receive, completion.status});
    return;
  }
  if (mode_ == Mode::forwarding) mode_ = Mode::blocked;
  held_sends_ = 0;
  report_fault({opposite(from_), kind == WorkKind::probe ? Fault::Kind::probe : Fault::Kind::send,
                completion.status});
}

void Lane::take_step(auto& sends, Step step) {
  if (step == Step::open) open(sends);
  if (step == Step::probe) probe(sends);
  if (step == Step::drain) reposting_ = false;
  if (step == Step::release) {
    mode_ = Mode::blocked;
    reposting_ = finishing_ = false;
  }
}

void Lane::stop_leg(Side ended) {
  set_rate_class(nullptr);
  if (ended == from_) {
    reposting_ = false;
  } else {
    mode_ = Mode::blocked;
  }
  report([this] { observer_.on_leg_stopped(); });
}

void Lane::open(auto& sends) {
  IBRELAY_ASSERT(mode_ == Mode::holding);
  mode_ = Mode::forwarding;
  const std::vector<ibv_wc> arrivals = std::exchange(early_arrivals_, {});
  for (std::span<const ibv_wc> rest = arrivals; !rest.empty() && mode_ == Mode::forwarding;) {
    const auto count =
        static_cast<std::uint32_t>(std::min<std::size_t>(rest.size(), longest_chain_));
    auto chain = queues::chain_for(sends, context().scratch);
    for (const ibv_wc& arrival : rest.first(count)) {
      // No slot has been reposted yet, so a message's number is also its slot.
      const std::uint64_t address = address_of(WorkId(arrival.wr_id).sequence());
      add_send<false>(chain, arrival, {address, arrival.byte_len, sends.lkey()});
    }
    post(chain, count);
    rest = rest.subspan(count);
  }
}

/// A probe is a write of no bytes. It needs no key and consumes no receive, but a dead peer fails
/// to acknowledge it.
void Lane::probe(auto& sends) {
  const bool sending = traffic_.sent.get() != traffic_.confirmed.get();
  if (mode_ != Mode::forwarding || probing_ || sending) return;
  probing_ = true;
  auto chain = queues::chain_for(sends, context().scratch);
  chain.add({.id = id().with(WorkKind::probe, 0),
             .opcode = IBV_WR_RDMA_WRITE,
             .buffer = {address_of(0), 0, sends.lkey()},
             .flags = IBV_SEND_SIGNALED});
  if (const queues::PostError post_error = chain.post()) refuse_sends({post_error.code});
}

void Lane::drain_leg(Side ended) {
  if (ended == from_) {
    finishing_ = true;
    return;
  }
  // A QP in error reads no more slots, so they are free without flushes, which may never come.
  IBRELAY_ASSERT(mode_ == Mode::blocked && traffic_.credits() <= slot_count_);
  mode_ = Mode::discarding;
  free_ = slot_count_ - static_cast<std::uint32_t>(traffic_.credits());
  report([this] { observer_.on_leg_drained(); });
}

std::unique_ptr<Lane> Lane::make(std::uint64_t connection, Cqs cqs, const Wiring& wiring) {
  const Leg& in = wiring.ingress;
  const Leg& out = wiring.egress;
  // An inline send takes up several WQE indexes, so only a wr_id can say which message it was.
  return wiring.inline_size == 0
             ? make_for_paths<Lane, Plain, mlx5::Rings>(in, out, connection, cqs, wiring)
             : make_for_paths<Lane, Inlining>(in, out, connection, cqs, wiring);
}

}  // namespace ibrelay::worker
