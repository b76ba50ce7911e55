#include "kinds/messages/task/lane.hpp"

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
class Lane::On final : public Lane {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
      : Lane(connection, cqs, wiring), receives_(wiring.ingress), sends_(wiring.egress) {}

  std::size_t complete(std::span<const ibv_wc> completions) override {
    const ibv_wc& first = completions.front();
    const WorkId work(first.wr_id);
    if (first.status == IBV_WC_SUCCESS && mode_ == Mode::forwarding) [[likely]] {
      if (work.kind() == WorkKind::receive) {
        if (inlines || (first.wc_flags & IBV_WC_WITH_IMM) != 0) return forward_run(completions);
        if (completions.size() == 1) return forward_alone(first, held_sends_ != 0);
        return work.same_task_and_kind(WorkId(completions[1].wr_id)) ? forward_run(completions)
                                                                     : forward_alone(first, true);
      }
      if (work.kind() == WorkKind::send && reposting_ && !is_paced()) [[likely]] {
        return work.sequence() == last_confirmed_ ? recycle_one() : recycle(work.sequence());
      }
    }
    return complete_otherwise(completions);
  }

  void flush() override {
    if (held_sends_ != 0) post_held(sends_);
    if (free_ != 0 || mode_ == Mode::resizing) [[unlikely]] {
      if (resize(receives_, sends_)) repost_free_slots(receives_);
    }
    if (finishing_) [[unlikely]] {
      report_if_delivered();
    }
  }

  void on_step(Step step) override { take_step(sends_, step); }
  void set_attached(bool is_attached) override {
    set_each_attached(is_attached, receives_, sends_);
  }

 private:
  // Forwarding and recycling each have a function for a run of messages and one for a single
  // message. A function without a loop has far fewer registers to save, which the rates for single
  // messages and for many connections depend on.

  [[gnu::noinline, gnu::flatten]] std::size_t forward_run(std::span<const ibv_wc> completions) {
    return forward<inlines>(sends_, completions);
  }
  [[gnu::noinline]] std::size_t complete_otherwise(std::span<const ibv_wc> completions) {
    const ibv_wc& first = completions.front();
    const bool is_message =
        first.status == IBV_WC_SUCCESS && WorkId(first.wr_id).kind() == WorkKind::receive;
    if (mode_ != Mode::resizing || !is_message) return complete_slowly(first);
    flush_later();
    return forward_run(completions);
  }
  [[gnu::noinline]] std::size_t forward_alone(const ibv_wc& arrival, bool holds) {
    forward_one(sends_, arrival, holds);
    return 1;
  }

  /// Reposts the slots of one acknowledged chain of sends, as one chain of receives.
  [[gnu::noinline]] std::size_t recycle(std::uint32_t last_slot) {
    repost(receives_, confirm(last_slot));
    return 1;
  }
  [[gnu::noinline]] std::size_t recycle_one() {
    ++last_confirmed_;
    traffic_.confirmed.add(1);
    repost(receives_, 1);
    return 1;
  }

  typename IngressPath::ReceiveQueue receives_;
  typename EgressPath::SendQueue sends_;
};

Lane::Lane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      from_(wiring.from),
      inline_size_(wiring.inline_size),
      own_slots_(wiring.slots),
      full_window_(wiring.window),
      lease_(*this, wiring.from),
      observer_(*wiring.observer) {
  own_lkeys_[from_] = wiring.ingress.lkey;
  own_lkeys_[opposite(from_)] = wiring.egress.lkey;
  start_ring(wiring.slots);
  early_arrivals_.reserve(slots_.count);
}

/// Adds the send that forwards a message from `buffer`. Returns the message's length.
template <bool inlines>
[[gnu::always_inline]] inline std::uint32_t Lane::add_send(auto& chain, const ibv_wc& arrival,
                                                           ibv_sge buffer) const {
  IBRELAY_CHECK(arrival.byte_len <= slots_.size || arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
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

[[gnu::always_inline]] inline void Lane::forward_one(auto& sends, const ibv_wc& arrival,
                                                     bool holds) {
  IBRELAY_CHECK(arrival.byte_len <= slots_.size);
  traffic_.count_arrivals(1, arrival.byte_len);
  auto chain = queues::chain_for(sends, context().scratch);
  chain.send(send_id_for(arrival),
             {slots_.address(WorkId(arrival.wr_id).sequence()), arrival.byte_len, sends.lkey()},
             forwarding_flags);
  holds ? hold(sends, chain, 1) : post(chain, 1);
}

template <bool inlines>
[[gnu::always_inline]] inline std::size_t Lane::forward(auto& sends,
                                                        std::span<const ibv_wc> completions) {
  auto chain = queues::chain_for(sends, context().scratch);
  const ibv_wc* arrival = completions.data();
  const std::size_t most = std::min<std::size_t>(completions.size(), longest_chain_ - held_sends_);
  const ibv_wc* const end = arrival + most;
  // Slots fill in order, so a run of completions names adjacent slots until the ring wraps.
  const std::uint64_t first_id = arrival->wr_id;
  std::uint64_t work_id = first_id;
  std::uint64_t address = slots_.address(WorkId(work_id).sequence());
  const std::uint32_t stride = slots_.stride;
  const std::uint32_t key = sends.lkey();
  std::uint64_t bytes = 0;
  do {
    bytes += add_send<inlines>(chain, *arrival, {address, arrival->byte_len, key});
    address += stride;
    ++work_id;
  } while (++arrival != end && arrival->wr_id == work_id && arrival->status == IBV_WC_SUCCESS);
  const auto count = static_cast<std::uint32_t>(work_id - first_id);
  traffic_.count_arrivals(count, bytes);
  // The chain is held back only if a later completion of this batch could lengthen it.
  count == most&& held_sends_ == 0 ? post(chain, count) : hold(sends, chain, count);
  return count;
}

[[gnu::always_inline]] inline void Lane::post(auto& chain, std::uint32_t count) {
  chain.signal_last();
  count_post(chain.post(), count);
}

/// Keeps the chain until the end of the batch, or until it is as long as a chain may be.
[[gnu::always_inline]] inline void Lane::hold(auto& sends, auto& chain, std::uint32_t count) {
  chain.hold();
  flush_later();
  held_sends_ += count;
  if (held_sends_ == longest_chain_) [[unlikely]] {
    post_held_now(sends);
  }
}

[[gnu::noinline]] void Lane::post_held_now(auto& sends) { post_held(sends); }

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
  report_fault({opposite(from_), Fault::Kind::post, post_error.code});
}

/// Counts the sends up to a signalled one as acknowledged, and returns their number.
inline std::uint32_t Lane::confirm(std::uint32_t last_slot) {
  // Here slots count from 1, so that the last one needs no wrapping to 0.
  const std::uint32_t before = std::exchange(last_confirmed_, last_slot + 1);
  std::uint32_t count = last_confirmed_ - before;
  if (last_confirmed_ <= before) [[unlikely]] {
    count += slots_.count;
  }
  traffic_.confirmed.add(count);
  IBRELAY_CHECK(count <= slots_.count && traffic_.confirmed.get() <= traffic_.sent.get());
  return count;
}

[[gnu::always_inline]] inline void Lane::repost(auto& receives, std::uint32_t count) {
  traffic_.granted.add(count);
  // A slot is reposted only once its message has been acknowledged, or will never be sent.
  IBRELAY_CHECK(traffic_.credits() <= slots_.count);
  IBRELAY_CHECK(mode_ == Mode::discarding ||
                traffic_.granted.get() - traffic_.confirmed.get() <= slots_.count);
  std::uint32_t slot = next_free_;
  const auto next_slot = [&slot, window = slots_.count] {
    if (slot == window) [[unlikely]] {
      slot = 0;
    }
    return slot++;
  };
  const int code = post_receive_chain(receives, slots_, WorkKind::receive, count, next_slot);
  next_free_ = slot;
  if (code != 0) [[unlikely]] {
    refuse_receives(code);
  }
}

[[gnu::noinline]] void Lane::repost_free_slots(auto& receives) {
  while (free_ != 0 && reposting_) {
    const std::uint32_t count =
        credit_allowance(traffic_, from_, std::min<std::uint32_t>(free_, batch_size));
    if (count == 0) return;
    free_ -= count;
    repost(receives, count);
  }
}

[[gnu::cold]] void Lane::report_if_delivered() {
  if (traffic_.confirmed.get() != traffic_.received.get()) return;
  finishing_ = false;
  report([this] { observer_.on_leg_drained(); });
}

[[gnu::cold]] void Lane::refuse_receives(int code) {
  reposting_ = false;
  report_fault({from_, Fault::Kind::post, code});
}

void Lane::start_ring(const Slots& slots) {
  old_sends_ = slots_.count - free_;
  if (old_sends_ == 0) last_confirmed_ = 0;
  slots_ = slots;
  free_ = slots.count - old_sends_;
  next_free_ = 0;
  longest_chain_ = std::clamp<std::uint32_t>(slots.count / 2, 1, batch_size);
  in_use_.set(slots.count);
  traffic_.fewest_credits.set(slots.count);
  traffic_.notable_below = UINT64_MAX;
}

/// Requests a lease, or moves between the lane's own ring and the leased one. A posted receive
/// cannot be withdrawn, so the lane moves only when the sender has used the last of the old ring.
/// Returns whether the free slots may be reposted.
[[gnu::noinline]] bool Lane::resize(auto& receives, auto& sends) {
  using State = BufferLease::State;
  if (mode_ != Mode::resizing || !reposting_) return true;
  const auto move_to = [&](const Slots& slots, const PerSide<std::uint32_t>& lkeys) {
    receives.set_lkey(lkeys[from_]);
    sends.set_lkey(lkeys[opposite(from_)]);
    start_ring(slots);
  };
  const bool is_used_up = traffic_.credits() == 0;
  if (lease_.state() == State::recalled) {
    // The lease ends only when no work request names its memory. A probe names the first slot.
    if (free_ != slots_.count || probing_) {
      in_use_.set(slots_.count - free_);
      return false;
    }
    move_to(own_slots_, own_lkeys_);
    lease_.give_back();
  } else if (lease_.state() == State::none && is_used_up) {
    const auto bytes = os::round_up(std::uint64_t{full_window_} * slots_.stride, os::page_size);
    lease_.request(bytes, bytes);
  } else if (lease_.state() == State::granted && !uses_lease() && is_used_up) {
    const RegisteredMemory& leased = lease_.memory();
    IBRELAY_CHECK(leased.bytes.size() >= std::size_t{full_window_} * slots_.stride);
    move_to({leased.bytes.data(), full_window_, slots_.size, slots_.stride}, leased.lkeys);
  }
  if (uses_lease() && old_sends_ == 0) mode_ = Mode::forwarding;
  return true;
}

std::uint32_t Lane::confirm_in_old_ring(std::uint32_t last_slot) {
  const std::uint32_t slots = own_slots_.count;
  const std::uint32_t count = (last_slot + slots - last_confirmed_) % slots + 1;
  IBRELAY_CHECK(count <= old_sends_);
  old_sends_ -= count;
  last_confirmed_ = old_sends_ != 0 ? last_slot + 1 : 0;
  traffic_.confirmed.add(count);
  return count;
}

void Lane::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  if (mode_ == Mode::forwarding) mode_ = Mode::resizing;
  if (lease_.state() == BufferLease::State::recalled && !uses_lease()) lease_.give_back();
}

/// Handles any completion but a message or its acknowledgement on an open connection.
[[gnu::noinline]] std::size_t Lane::complete_slowly(const ibv_wc& completion) {
  flush_later();
  const WorkId work(completion.wr_id);
  if (completion.status != IBV_WC_SUCCESS) {
    fail(completion);
  } else if (work.kind() == WorkKind::receive) {
    hold_or_discard(completion);
  } else if (work.kind() == WorkKind::send) {
    const std::uint32_t count =
        old_sends_ != 0 ? confirm_in_old_ring(work.sequence()) : confirm(work.sequence());
    if (mode_ != Mode::discarding) free_ += count;
  } else {
    probing_ = false;
  }
  return 1;
}

void Lane::hold_or_discard(const ibv_wc& arrival) {
  traffic_.count_arrivals(1, arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0 : arrival.byte_len);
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
  if (is_forwarding()) mode_ = Mode::blocked;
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
  mode_ = own_slots_.count == full_window_ ? Mode::forwarding : Mode::resizing;
  const std::vector<ibv_wc> arrivals = std::exchange(early_arrivals_, {});
  for (std::span<const ibv_wc> rest = arrivals; !rest.empty() && is_forwarding();) {
    const auto count = std::min(static_cast<std::uint32_t>(rest.size()), longest_chain_);
    auto chain = queues::chain_for(sends, context().scratch);
    for (const ibv_wc& arrival : rest.first(count)) {
      const std::uint64_t address = slots_.address(WorkId(arrival.wr_id).sequence());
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
  if (!is_forwarding() || probing_ || sending) return;
  probing_ = true;
  auto chain = queues::chain_for(sends, context().scratch);
  chain.add({.id = id().with(WorkKind::probe, 0),
             .opcode = IBV_WR_RDMA_WRITE,
             .buffer = {slots_.address(0), 0, sends.lkey()},
             .flags = IBV_SEND_SIGNALED});
  if (const queues::PostError post_error = chain.post()) refuse_sends({post_error.code});
}

void Lane::drain_leg(Side ended) {
  if (ended == from_) {
    finishing_ = true;
    return;
  }
  // A QP in error reads no more slots, so they are free without flushes, which may never come.
  IBRELAY_ASSERT(mode_ == Mode::blocked && traffic_.credits() <= slots_.count);
  mode_ = Mode::discarding;
  free_ = slots_.count - static_cast<std::uint32_t>(traffic_.credits());
  report([this] { observer_.on_leg_drained(); });
}

std::unique_ptr<Lane> Lane::make(std::uint64_t connection, Cqs cqs, const Wiring& wiring) {
  const Leg& in = wiring.ingress;
  const Leg& out = wiring.egress;
  return wiring.inline_size == 0 ? make_for_paths<Lane, Plain>(in, out, connection, cqs, wiring)
                                 : make_for_paths<Lane, Inlining>(in, out, connection, cqs, wiring);
}

}  // namespace ibrelay::worker
