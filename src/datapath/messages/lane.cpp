#include "datapath/messages/lane.hpp"

#include "os/check.hpp"

namespace ibrelay::datapath {

Lane::Lane(std::uint64_t connection, Cqs cqs, Side from, Leg ingress, Leg egress, Slots slots)
    : Task(connection, cqs),
      from_(from),
      free_(slots.count),
      ingress_(ingress),
      egress_(egress),
      slots_(slots) {
  traffic_.fewest_credits.set(slots.count);
  held_.reserve(slots.count);
}

std::size_t Lane::complete(std::span<const ibv_wc> completions) {
  const ibv_wc& first = completions.front();
  const WorkId work(first.wr_id);
  if (first.status == IBV_WC_SUCCESS && mode_ == Mode::forwarding) [[likely]] {
    if (work.kind() == WorkKind::receive) return forward(completions);
    if (work.kind() == WorkKind::send && reposting_) [[likely]] {
      return recycle(work.sequence());
    }
  }
  return complete_slowly(first);
}

void Lane::flush() {
  if (chain_length_ != 0) post_sends(chain_first_, chain_last_, std::exchange(chain_length_, 0));
  while (free_ != 0 && reposting_) {
    const std::uint32_t count = std::min<std::uint32_t>(free_, batch_size);
    free_ -= count;
    repost(count);
  }
  if (finishing_ && traffic_.confirmed.get() == traffic_.received.get()) [[unlikely]] {
    finishing_ = false;
    report(Done{Step::leg_ended});
  }
}

/// Fills in the send that forwards a received message. Returns the message's length.
inline std::uint32_t Lane::fill(SendRequests::Entry& entry, const ibv_wc& arrival) const {
  const std::uint16_t slot = WorkId(arrival.wr_id).sequence();
  IBRELAY_CHECK(arrival.byte_len <= slots_.size || arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  entry.buffer = {slots_.address(slot), arrival.byte_len, egress_.lkey};
  ibv_send_wr& request = entry.request;
  static_assert(WorkId().with(WorkKind::receive, 0) == 0);
  request.wr_id = arrival.wr_id | WorkId().with(WorkKind::send, 0);
  request.next = &(&entry)[1].request;
  request.opcode = IBV_WR_SEND;
  // A completion does not show whether the sender solicited, and the receiver may depend on it.
  request.send_flags = IBV_SEND_SOLICITED;
  if ((arrival.wc_flags & IBV_WC_WITH_IMM) != 0) {
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.imm_data = arrival.imm_data;
    // No key of ours allows a write, so one that got here was empty.
    if (arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM) [[unlikely]] {
      request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
      entry.buffer.length = 0;
    }
  }
  return entry.buffer.length;
}

[[gnu::noinline]] std::size_t Lane::forward(std::span<const ibv_wc> completions) {
  const WorkId run(completions.front().wr_id);
  SendRequests::Entry* const first = &context().batch_sends[context().batch_sends_used];
  SendRequests::Entry* last = first;
  std::uint64_t bytes = fill(*first, completions.front());
  std::size_t count = 1;
  for (; count != completions.size(); ++count) {
    const ibv_wc& next = completions[count];
    if (!run.same_task_and_kind(WorkId(next.wr_id)) || next.status != IBV_WC_SUCCESS) break;
    bytes += fill(*++last, next);
  }
  IBRELAY_CHECK(context().batch_sends_used + count <= batch_size);
  traffic_.count_arrivals(count, bytes);
  // Only a later completion of this batch could lengthen the chain.
  if (count == completions.size() && chain_length_ == 0) [[likely]] {
    post_sends(&first->request, &last->request, count);
  } else {
    enqueue(&first->request, &last->request, count);
  }
  return count;
}

inline void Lane::enqueue(ibv_send_wr* first, ibv_send_wr* last, std::size_t count) {
  (chain_length_ == 0 ? chain_first_ : chain_last_->next) = first;
  chain_last_ = last;
  chain_length_ += static_cast<std::uint32_t>(count);
  context().batch_sends_used += count;
  flush_later();
}

inline void Lane::post_sends(ibv_send_wr* first, ibv_send_wr* last, std::size_t count) {
  last->next = nullptr;
  last->send_flags = IBV_SEND_SOLICITED | IBV_SEND_SIGNALED;
  context().counters.send_posts.add(1);
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(egress_.qp, first, &refused)) [[unlikely]] {
    refuse_sends(first, refused, code);
  } else {
    traffic_.sent.add(count);
    IBRELAY_CHECK(traffic_.sent.get() <= traffic_.received.get());
  }
}

[[gnu::cold]] void Lane::refuse_sends(const ibv_send_wr* first, const ibv_send_wr* refused,
                                      int code) {
  // If the provider names no refused request, any of them may have gone out.
  for (const ibv_send_wr* request = first; request != refused && request != nullptr;
       request = request->next) {
    traffic_.sent.add(1);
  }
  mode_ = Mode::blocked;
  report_fault({opposite(from_), Fault::Kind::post, code});
}

/// Reposts the slots of one acknowledged chain of sends, as one chain of receives.
[[gnu::noinline]] std::size_t Lane::recycle(std::uint32_t last_slot) {
  const std::uint32_t count = confirm(last_slot);
  repost(count);
  return 1;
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

inline void Lane::repost(std::uint32_t count) {
  traffic_.granted.add(count);
  // A slot is reposted only once its message has been acknowledged, or will never be sent.
  IBRELAY_CHECK(traffic_.credits() <= slots_.count);
  IBRELAY_CHECK(mode_ == Mode::discarding ||
                traffic_.granted.get() - traffic_.confirmed.get() <= slots_.count);
  const auto next_slot = [this, window = slots_.count] {
    if (next_free_ == window) [[unlikely]] {
      next_free_ = 0;
    }
    return next_free_++;
  };
  if (const int code = post_receive_chain(ingress_, slots_, WorkKind::receive, count, next_slot)) {
    refuse_receives(code);
  }
}

[[gnu::cold]] void Lane::refuse_receives(int code) {
  reposting_ = false;
  report_fault({from_, Fault::Kind::post, code});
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
    const std::uint32_t count = confirm(work.sequence());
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
    if (held_.empty() && from_ == Side::client) report(Heard{});
    held_.push_back(arrival);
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
  chain_length_ = 0;
  report_fault({opposite(from_), kind == WorkKind::probe ? Fault::Kind::probe : Fault::Kind::send,
                completion.status});
}

void Lane::take(Step step, Side side) {
  switch (step) {
    case Step::open: open(); break;
    case Step::probe: probe(); break;
    case Step::wind_down: reposting_ = false; break;
    case Step::leg_ending:
      if (side == from_) {
        reposting_ = false;
      } else {
        mode_ = Mode::blocked;
      }
      break;
    case Step::leg_ended:
      if (side == from_) {
        reposting_ = false;
        finishing_ = true;
      } else {
        discard();
      }
      break;
    case Step::release:
      mode_ = Mode::blocked;
      reposting_ = finishing_ = false;
      break;
    case Step::start:
    case Step::lend: break;
  }
}

void Lane::open() {
  IBRELAY_ASSERT(mode_ == Mode::holding);
  mode_ = Mode::forwarding;
  for (std::span<const ibv_wc> rest = held_; !rest.empty() && mode_ == Mode::forwarding;) {
    const std::size_t count = std::min(rest.size(), batch_size);
    SendRequests& sends = context().batch_sends;
    for (std::size_t index = 0; index < count; ++index) fill(sends[index], rest[index]);
    post_sends(&sends[0].request, &sends[count - 1].request, count);
    rest = rest.subspan(count);
  }
  held_ = std::vector<ibv_wc>();
}

/// An empty write needs no key and consumes no receive, but a dead peer fails to acknowledge it.
void Lane::probe() {
  const bool sending = traffic_.sent.get() != traffic_.confirmed.get();
  if (mode_ != Mode::forwarding || probing_ || sending) return;
  probing_ = true;
  ibv_sge empty{slots_.address(0), 0, egress_.lkey};
  ibv_send_wr request{.wr_id = id().with(WorkKind::probe, 0),
                      .sg_list = &empty,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(egress_.qp, &request, &refused)) {
    mode_ = Mode::blocked;
    report_fault({opposite(from_), Fault::Kind::post, code});
  }
}

/// A QP in error reads no more, so its slots return without waiting for flushes that may not come.
void Lane::discard() {
  IBRELAY_ASSERT(mode_ == Mode::blocked && traffic_.credits() <= slots_.count);
  mode_ = Mode::discarding;
  free_ = slots_.count - static_cast<std::uint32_t>(traffic_.credits());
  report(Done{Step::leg_ended});
}

}  // namespace ibrelay::datapath
