#include "engine/lane.hpp"

namespace ibrelay::engine {

Lane::Lane(std::uint64_t connection, Queues queues, Side from, Leg ingress, Leg egress, Slots slots)
    : Task(connection, queues),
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
  if (first.status != IBV_WC_SUCCESS) [[unlikely]] {
    fail(first);
  } else if (work.kind() == WorkKind::receive) {
    if (mode_ == Mode::forwarding) [[likely]] {
      return forward(completions);
    }
    set_aside(first);
  } else if (work.kind() == WorkKind::send) [[likely]] {
    confirm(work.sequence());
  } else {
    probing_ = false;
  }
  return 1;
}

void Lane::flush() {
  if (chain_length_ != 0) post_sends();
  if (free_ != 0 && reposting_) repost();
  if (finishing_ && traffic_.confirmed.get() == traffic_.received.get()) [[unlikely]] {
    finishing_ = false;
    report(Done{Step::leg_ended});
  }
}

inline Lane::Arrival Lane::arrival_of(const ibv_wc& completion) {
  Arrival arrival{completion.byte_len, completion.imm_data, WorkId(completion.wr_id).sequence(),
                  IBV_WR_SEND};
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    arrival.opcode = IBV_WR_SEND_WITH_IMM;
    // No key of ours allows a write, so one that got here was empty.
    if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) [[unlikely]] {
      arrival.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
      arrival.length = 0;
    }
  }
  return arrival;
}

inline void Lane::fill(SendRequests::Entry& entry, Arrival arrival) const {
  entry.buffer = {slots_.address(arrival.slot), arrival.length, egress_.lkey};
  entry.request.wr_id = id().with(WorkKind::send, arrival.slot);
  entry.request.next = &(&entry)[1].request;
  entry.request.num_sge = arrival.length != 0 ? 1 : 0;
  entry.request.opcode = arrival.opcode;
  // A completion does not show whether the sender solicited, and the receiver may depend on it.
  entry.request.send_flags = IBV_SEND_SOLICITED;
  entry.request.imm_data = arrival.immediate;
}

/// Adds the next `count` of the batch's requests, already filled, to this lane's chain.
inline void Lane::enqueue(std::size_t count) {
  Workbench& workbench = bench();
  ibv_send_wr* const first = &workbench.batch_sends[workbench.batch_sends_used].request;
  (chain_length_ == 0 ? chain_first_ : chain_last_->next) = first;
  workbench.batch_sends_used += count;
  chain_last_ = &workbench.batch_sends[workbench.batch_sends_used - 1].request;
  chain_length_ += static_cast<std::uint32_t>(count);
}

inline std::size_t Lane::forward(std::span<const ibv_wc> completions) {
  const WorkId run(completions.front().wr_id);
  SendRequests::Entry* const entries = &bench().batch_sends[bench().batch_sends_used];
  std::size_t count = 0;
  std::uint64_t bytes = 0;
  do {
    const Arrival arrival = arrival_of(completions[count]);
    fill(entries[count], arrival);
    bytes += arrival.length;
  } while (++count < completions.size() &&
           run.same_task_and_kind(WorkId(completions[count].wr_id)) &&
           completions[count].status == IBV_WC_SUCCESS);
  enqueue(count);
  traffic_.count_arrivals(count, bytes);
  return count;
}

void Lane::set_aside(const ibv_wc& completion) {
  const Arrival arrival = arrival_of(completion);
  traffic_.count_arrivals(1, arrival.length);
  if (mode_ == Mode::discarding) ++free_;
  if (mode_ == Mode::holding) {
    if (held_.empty() && from_ == Side::client) report(Heard{});
    held_.push_back(arrival);
  }
}

/// Sends complete in order, so the one signalled speaks for all before it.
inline void Lane::confirm(std::uint32_t last_slot) {
  const std::uint32_t end = last_slot + 1;
  const std::uint32_t count =
      end > oldest_in_flight_ ? end - oldest_in_flight_ : end + slots_.count - oldest_in_flight_;
  oldest_in_flight_ = end == slots_.count ? 0 : end;
  traffic_.confirmed.add(count);
  if (mode_ != Mode::discarding) free_ += count;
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

inline void Lane::post_sends() {
  chain_last_->next = nullptr;
  chain_last_->send_flags |= IBV_SEND_SIGNALED;
  bench().counters.send_posts.add(1);
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(egress_.qp, chain_first_, &refused)) [[unlikely]] {
    refuse_sends(refused, code);
  } else {
    traffic_.sent.add(chain_length_);
  }
  chain_length_ = 0;
}

void Lane::refuse_sends(const ibv_send_wr* refused, int code) {
  // With no request named, any of them may have gone out.
  for (const ibv_send_wr* request = chain_first_; request != refused && request != nullptr;
       request = request->next) {
    traffic_.sent.add(1);
  }
  mode_ = Mode::blocked;
  report_fault({opposite(from_), Fault::Kind::post, code});
}

inline void Lane::repost() {
  traffic_.granted.add(free_);
  std::uint32_t slot = oldest_free_;
  reposting_ = post_receives(from_, ingress_, slots_, WorkKind::receive, std::exchange(free_, 0),
                             [&slot, window = slots_.count] {
                               return std::exchange(slot, slot + 1 == window ? 0 : slot + 1);
                             });
  oldest_free_ = slot;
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
        finishing_ = true;
      } else {
        discard();
      }
      break;
    case Step::release:
      mode_ = Mode::blocked;
      reposting_ = finishing_ = false;
      break;
    case Step::start: break;
  }
}

void Lane::open() {
  mode_ = Mode::forwarding;
  for (std::span<const Arrival> rest = held_; !rest.empty() && mode_ == Mode::forwarding;) {
    const std::size_t count = std::min(rest.size(), batch_size);
    for (std::size_t index = 0; index < count; ++index) {
      fill(bench().batch_sends[index], rest[index]);
    }
    enqueue(count);
    post_sends();
    bench().batch_sends_used = 0;
    rest = rest.subspan(count);
  }
  held_ = std::vector<Arrival>();
}

/// An empty write needs no key and consumes no receive, but a dead peer fails to acknowledge it.
void Lane::probe() {
  const bool sending = traffic_.sent.get() != traffic_.confirmed.get();
  if (mode_ != Mode::forwarding || probing_ || sending) return;
  probing_ = true;
  ibv_send_wr request{.wr_id = id().with(WorkKind::probe, 0),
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
  mode_ = Mode::discarding;
  free_ = slots_.count - static_cast<std::uint32_t>(traffic_.credits());
  report(Done{Step::leg_ended});
}

}  // namespace ibrelay::engine
