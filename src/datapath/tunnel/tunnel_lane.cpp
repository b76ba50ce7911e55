#include "datapath/tunnel/tunnel_lane.hpp"

namespace ibrelay::datapath {
namespace {

using wire::Descriptor;

// What a wr_id's kind means here. Its sequence is a slot for the first, and else a piece.
constexpr WorkKind descriptor_work = WorkKind::receive;
constexpr WorkKind pull_work = WorkKind::server_receive;
constexpr WorkKind far_work = WorkKind::server_send;
constexpr WorkKind answer_work = WorkKind::send;

/// Staging holds this many pieces of a long transfer, so that both fabrics work at once.
constexpr std::uint32_t pieces_in_staging = 4;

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

/// Requests for one QP, gathered in the worker's own. The last of each post is signalled.
class TunnelLane::Chain {
 public:
  Chain(TunnelLane& lane, ibv_qp* qp, Side side) : lane_(lane), qp_(qp), side_(side) {}

  /// Keeps the next `count` requests in one post, so that only the last of them can be signalled.
  void make_room(std::size_t count) {
    if (length_ + count > batch_size) post();
  }
  ibv_send_wr& add(std::uint64_t wr_id, ibv_wr_opcode opcode, ibv_sge buffer) {
    SendRequests::Entry& entry = lane_.context().sends[length_++];
    entry.buffer = buffer;
    entry.request.wr_id = wr_id;
    entry.request.opcode = opcode;
    entry.request.send_flags = 0;
    return entry.request;
  }
  void signal_last() { lane_.context().sends[length_ - 1].request.send_flags |= IBV_SEND_SIGNALED; }
  void post() {
    if (length_ == 0) return;
    signal_last();
    const std::size_t length = std::exchange(length_, 0);
    if (lane_.halted()) return;
    lane_.context().counters.send_posts.add(1);
    ibv_send_wr* refused = nullptr;
    if (const int code = lane_.context().sends.post(qp_, length, refused)) [[unlikely]] {
      lane_.halt({side_, Fault::Kind::post, code});
    }
  }

 private:
  TunnelLane& lane_;
  ibv_qp* qp_;
  Side side_;
  std::size_t length_ = 0;
};

TunnelLane::TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring)
    : Task(connection, cqs),
      from_(wiring.from),
      near_(wiring.near),
      far_(wiring.far),
      slots_(wiring.slots),
      max_message_size_(wiring.max_message_size),
      pieces_(far_depth(slots_.count)),
      most_pieces_(far_depth(slots_.count)),
      free_near_requests_(near_depth(slots_.count)),
      own_staging_{wiring.staging, near_.lkey, far_.lkey},
      staging_(own_staging_) {
  traffic_.fewest_credits.set(slots_.count);
}

std::size_t TunnelLane::complete(std::span<const ibv_wc> completions) {
  flush_later();
  const ibv_wc& first = completions.front();
  const WorkId work(first.wr_id);
  if (first.status != IBV_WC_SUCCESS) [[unlikely]] {
    fail(first);
  } else if (work.kind() == descriptor_work) {
    std::size_t count = 0;
    do {
      receive(completions[count++]);
    } while (count < completions.size() && completions[count].status == IBV_WC_SUCCESS &&
             work.same_task_and_kind(WorkId(completions[count].wr_id)));
    return count;
  } else if (work.kind() == far_work) {
    performed_ = after(first);
  } else if (work.kind() == answer_work) {
    arrived_ = after(first);
  } else {
    pulled_ = after(first);
  }
  return 1;
}

void TunnelLane::receive(const ibv_wc& completion) {
  if (halted()) return;
  const auto& descriptor =
      *reinterpret_cast<const Descriptor*>(slots_.at(WorkId(completion.wr_id).sequence()));
  // An empty write with immediate data also takes a receive, and has a length of zero.
  if (const char* objection = wire::objection_to(descriptor, completion.byte_len)) [[unlikely]] {
    return halt({from_, Fault::Kind::protocol, 0, objection});
  }
  traffic_.count_arrivals(1, descriptor.length);
}

std::uint32_t TunnelLane::after(const ibv_wc& completion) const {
  return pieces_.begin_position() + pieces_.count_through(WorkId(completion.wr_id).sequence());
}

void TunnelLane::fail(const ibv_wc& completion) {
  const WorkKind kind = WorkId(completion.wr_id).kind();
  if (kind != far_work) {
    return halt({from_, kind == descriptor_work ? Fault::Kind::receive : Fault::Kind::send,
                 completion.status});
  }
  if (std::exchange(far_failed_, true)) return;
  // The pieces before it were performed, and are still owed their answers.
  performed_ = after(completion) - 1;
  failure_ = completion.status != IBV_WC_WR_FLUSH_ERR ? completion.status : IBV_WC_RETRY_EXC_ERR;
}

void TunnelLane::halt(Fault fault) {
  cut();
  report_fault(fault);
}

void TunnelLane::take(Step step, Side side) {
  if (step == Step::wind_down) last_ = traffic_.received.get();
  if (step == Step::release) cut();
  if (side != from_) return;
  if (step == Step::open) open_ = true;
  if (step == Step::lend) {
    staging_ = StagingRing(offered_);
    loan_ = Loan::in_use;
  }
  // A loan goes back when a whole interval between probes has had no need of it.
  if (step == Step::probe && loan_ == Loan::unused && pieces_.empty()) return_loan();
  if (step == Step::probe && loan_ == Loan::in_use) loan_ = Loan::unused;
}

void TunnelLane::flush() {
  answer();
  retire();
  if (halted()) return;
  if (open_ && !far_failed_) {
    cut_pieces();
    forward();
  }
  repost();
  if (failure_ != IBV_WC_SUCCESS || last_ != UINT64_MAX) [[unlikely]] {
    report_if_stopped();
  }
}

void TunnelLane::answer() {
  Chain chain(*this, near_.qp, from_);
  for (; answered_ != performed_; ++answered_) {
    const Piece& piece = pieces_.at(answered_);
    released_ += piece.is_last;
    if (!piece.has_answer) continue;
    const std::uint64_t wr_id = id().with(answer_work, static_cast<std::uint16_t>(answered_));
    const bool pushes = piece.block.taken != 0 && !piece.pulls;
    chain.make_room(piece.near_requests);
    if (pushes) {
      add_transfers(chain, piece, wr_id, IBV_WR_RDMA_WRITE);
      counters_.pushed_bytes.add(piece.length);
    }
    if (piece.is_last && (piece.descriptor->flags & Descriptor::signalled) != 0) {
      chain.add(wr_id, IBV_WR_SEND, {slots_.address(0), 0, near_.lkey});
    }
    if (pushes) chain.signal_last();
  }
  chain.post();
}

void TunnelLane::retire() {
  std::uint32_t requests = 0;
  while (pieces_.begin_position() != answered_) {
    const Piece& piece = pieces_.front();
    if (piece.has_answer && has_reached(pieces_.begin_position(), arrived_)) break;
    requests += piece.is_last;
    free_near_requests_ += piece.near_requests;
    staging_.give_back(piece.block);
    pieces_.pop();
  }
  // A position that lagged by half the range of its type would seem to lead.
  if (has_reached(pieces_.begin_position(), arrived_)) arrived_ = pieces_.begin_position();
  if (has_reached(forwarded_, pulled_)) pulled_ = forwarded_;
  traffic_.confirmed.add(requests);
  counters_.bytes_in_use.set(staging_.used());
}

void TunnelLane::cut_pieces() {
  Chain pulls(*this, near_.qp, from_);
  const std::uint64_t end = std::min(traffic_.received.get(), last_);
  while (uncut_ < end && pieces_.size() < most_pieces_ && free_near_requests_ != 0) {
    const auto& descriptor = *reinterpret_cast<const Descriptor*>(slots_.at(uncut_slot_));
    if (cut_bytes_ == 0 && !may_begin(descriptor)) break;
    if (descriptor.segment_count == 0) {
      const bool signalled = (descriptor.flags & Descriptor::signalled) != 0;
      pieces_.push({&descriptor, 0, descriptor.length, {}, signalled, true, false, signalled});
      free_near_requests_ -= signalled;
    } else {
      if (!cut_staged_piece(descriptor, pulls)) break;
      if (cut_bytes_ != descriptor.length) continue;
      cut_bytes_ = 0;
    }
    ++uncut_;
    if (++uncut_slot_ == slots_.count) uncut_slot_ = 0;
  }
  pulls.post();
}

bool TunnelLane::may_begin(const Descriptor& descriptor) {
  const bool is_long =
      descriptor.length > own_staging_.bytes.size() && !wire::is_divisible(descriptor.opcode);
  const bool is_fenced = (descriptor.flags & Descriptor::fenced) != 0;
  if (!is_long && !is_fenced && descriptor.status == IBV_WC_SUCCESS) [[likely]] {
    return true;
  }
  if (descriptor.status != IBV_WC_SUCCESS || (is_long && descriptor.length > max_message_size_)) {
    const auto status = static_cast<ibv_wc_status>(descriptor.status);
    failure_ = status != IBV_WC_SUCCESS ? status : IBV_WC_LOC_LEN_ERR;
    return false;
  }
  if (is_long && loan_ == Loan::unused) loan_ = Loan::in_use;
  if (is_long && descriptor.length > staging_.size()) {
    if (pieces_.empty() && loan_ != Loan::wanted) want_loan(descriptor.length);
    return false;
  }
  // A fenced payload may be what an earlier read has yet to bring back.
  return !is_fenced || pieces_.empty();
}

bool TunnelLane::cut_staged_piece(const Descriptor& descriptor, Chain& pulls) {
  Piece piece{&descriptor, cut_bytes_, descriptor.length - cut_bytes_};
  if (wire::is_divisible(descriptor.opcode)) {
    const auto longest = static_cast<std::uint32_t>(own_staging_.bytes.size() / pieces_in_staging);
    piece.length = std::min(piece.length, longest);
  }
  piece.is_last = piece.offset + piece.length == descriptor.length;
  piece.pulls = !wire::fetches(descriptor.opcode);
  const bool acknowledges = piece.is_last && (descriptor.flags & Descriptor::signalled) != 0;
  piece.has_answer = acknowledges || !piece.pulls;
  piece.near_requests = acknowledges;
  for_each_part(descriptor, piece.offset, piece.length, [&](auto) { ++piece.near_requests; });
  if (piece.near_requests > free_near_requests_) return false;
  const std::optional<StagingRing::Block> block = staging_.take(piece.length);
  if (!block) return false;

  piece.block = *block;
  free_near_requests_ -= piece.near_requests;
  cut_bytes_ += piece.length;
  if (piece.pulls) {
    pulls.make_room(piece.near_requests);
    const auto sequence = static_cast<std::uint16_t>(pieces_.end_position());
    add_transfers(pulls, piece, id().with(pull_work, sequence), IBV_WR_RDMA_READ);
    pulls.signal_last();
    counters_.pulled_bytes.add(piece.length);
  }
  pieces_.push(piece);
  return true;
}

/// Moves a piece between staging and the program's memory.
void TunnelLane::add_transfers(Chain& chain, const Piece& piece, std::uint64_t wr_id,
                               ibv_wr_opcode opcode) {
  std::uint64_t address = staging_.address(piece.block);
  for_each_part(*piece.descriptor, piece.offset, piece.length, [&](wire::Segment part) {
    chain.add(wr_id, opcode, {address, part.length, staging_.area().near_key}).wr.rdma = {
        part.address, part.key};
    address += part.length;
  });
}

void TunnelLane::forward() {
  Chain chain(*this, far_.qp, opposite(from_));
  std::uint32_t requests = 0;
  bool is_awaited = false;
  for (; forwarded_ != pieces_.end_position(); ++forwarded_) {
    const Piece& piece = pieces_.at(forwarded_);
    if (piece.pulls && has_reached(forwarded_, pulled_)) break;
    const Descriptor& descriptor = *piece.descriptor;
    const bool is_staged = piece.block.taken != 0;
    const ibv_sge buffer =
        is_staged
            ? ibv_sge{staging_.address(piece.block), piece.length, staging_.area().far_key}
            : ibv_sge{reinterpret_cast<std::uintptr_t>(&descriptor + 1), piece.length, far_.lkey};
    // This one may wait for a receive for ever, which must not delay the answers before it.
    if (!wire::is_divisible(descriptor.opcode) && std::exchange(is_awaited, false)) {
      chain.signal_last();
    }
    is_awaited |= piece.has_answer || wire::is_divisible(descriptor.opcode);
    chain.make_room(1);
    ibv_send_wr& request = chain.add(id().with(far_work, static_cast<std::uint16_t>(forwarded_)),
                                     static_cast<ibv_wr_opcode>(descriptor.opcode), buffer);
    // Signalling each staged piece lets its memory go on to the next at once.
    request.send_flags =
        (descriptor.flags & Descriptor::solicited) | (is_staged ? unsigned{IBV_SEND_SIGNALED} : 0U);
    request.imm_data = descriptor.immediate;
    if (wire::is_atomic(descriptor.opcode)) [[unlikely]] {
      request.wr.atomic = {descriptor.remote_address, descriptor.compare_add, descriptor.swap,
                           descriptor.remote_key};
    } else {
      request.wr.rdma = {descriptor.remote_address + piece.offset, descriptor.remote_key};
    }
    requests += piece.is_last;
  }
  traffic_.sent.add(requests);
  chain.post();
}

void TunnelLane::repost() {
  const std::uint64_t count = released_ + slots_.count - traffic_.granted.get();
  if (count == 0) return;
  traffic_.granted.add(count);
  const auto next_slot = [this] {
    const std::uint32_t slot = next_posted_slot_;
    if (++next_posted_slot_ == slots_.count) next_posted_slot_ = 0;
    return slot;
  };
  if (!post_receives(from_, near_, slots_, descriptor_work, count, next_slot)) cut();
}

void TunnelLane::report_if_stopped() {
  const bool has_more = failure_ == IBV_WC_SUCCESS && open_ && uncut_ < last_;
  const std::uint32_t end = far_failed_ ? performed_ : pieces_.end_position();
  if (has_more || pieces_.begin_position() != end || std::exchange(stopped_, true)) return;
  report(LaneStopped{from_, failure_, /*at_far_end=*/far_failed_});
}

void TunnelLane::want_loan(std::uint32_t length) {
  if (loan_ != Loan::none) return_loan();
  loan_ = Loan::wanted;
  counters_.waits.add(1);
  report(WantsLoan{from_, length});
}

void TunnelLane::return_loan() {
  staging_ = StagingRing(own_staging_);
  loan_ = Loan::none;
  report(LoanReturned{from_});
}

}  // namespace ibrelay::datapath
