#include "kinds/staged/task/staged_connection.hpp"

#include <cstring>

namespace ibrelay::worker {
namespace {

using protocols::Region;
using Stage = Transaction::Stage;

constexpr Side side_of(WorkKind kind) {
  return kind == WorkKind::receive || kind == WorkKind::send ? Side::client : Side::server;
}

Fault protocol_fault(Side side, const char* detail) {
  return {side, Fault::Kind::protocol, 0, detail};
}

}  // namespace

StagedConnection::StagedConnection(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
                                   const protocols::Shape& shape, protocols::Adapter& adapter)
    : Task(connection, cqs),
      adapter_(adapter),
      shape_(shape),
      longest_chain_(std::clamp<std::uint32_t>(shape.max_requests / 2, 1, batch_size)),
      can_invalidate_(wiring.can_invalidate),
      sides_{make_leg(wiring, Side::client), make_leg(wiring, Side::server)},
      own_area_{{wiring.staging, {wiring.legs.client.lkey, 0}, wiring.staging_rkey},
                {wiring.staging.size(), region_budget(shape)}},
      borrowed_area_{{}, {0, region_budget(shape)}},
      borrowed_(wiring.borrowed),
      free_regions_(region_budget(shape)),
      // Requests that await replies, requests whose replies hold a slot, and the spare.
      transactions_(shape.max_requests + shape.reply_slots + 1, shape.max_regions),
      waiting_(shape.max_requests),
      excess_(shape.request_slots),
      deferred_(shape.max_requests),
      staged_regions_(shape.max_regions),
      staged_bytes_(shape.max_regions) {
  IBRELAY_ASSERT(wiring.staging.size() == shape.staging_size || borrowed_ != nullptr);
  // A wr_id has 16 bits for a slot, or for a position in a ring of send operations.
  IBRELAY_ASSERT(wiring.slots.client.count + wiring.slots.server.count <= UINT16_MAX);
  if (shape.max_overtakes) reorder_window_.emplace(*shape.max_overtakes, shape.max_requests);
  for (const Side side : both_sides) {
    LegState& state = sides_[side];
    state.traffic.fewest_credits.set(state.slots.count);
    for (std::uint32_t slot = 0; slot < state.slots.count; ++slot) {
      state.free_slots.push(static_cast<std::uint16_t>(slot));
    }
  }
}

StagedConnection::LegState StagedConnection::make_leg(const Wiring& wiring, Side side) {
  // Every send operation but the probe holds a slot.
  const std::uint32_t most_send_ops = wiring.slots.client.count + wiring.slots.server.count + 1;
  return {wiring.slots[side], Ring<std::uint16_t>(wiring.slots[side].count),
          Ring<SendOp>(most_send_ops)};
}

/// How many regions may be staged at once: one for every request, and the largest joined pair.
std::uint32_t StagedConnection::region_budget(const protocols::Shape& shape) {
  return shape.max_requests + 2 * shape.max_regions;
}

std::uint32_t StagedConnection::send_depth(const protocols::Shape& shape, Side side) {
  constexpr std::uint32_t probe = 1;
  // A client is answered by the relay only once, but a server may be asked again for each reply.
  const std::uint32_t answers = shape.turns_back ? 1 : 0;
  if (side == Side::server) return shape.request_slots + answers * shape.reply_slots + probe;
  return shape.reply_slots + region_budget(shape) + answers + probe;
}

/// Flattened, so that what is inlined here does not depend on the size of the whole program.
[[gnu::flatten]] std::size_t StagedConnection::complete(std::span<const ibv_wc> completions) {
  flush_later();
  now_ = context().batch_time();
  const WorkId run(completions.front().wr_id);
  // A loop for each kind, so that no completion is asked again what it is.
  const auto for_run = [&](auto handle) {
    const ibv_wc* completion = completions.data();
    const ibv_wc* const end = completion + completions.size();
    do {
      if (completion->status != IBV_WC_SUCCESS) [[unlikely]] {
        fail(*completion);
      } else {
        handle(*completion);
      }
    } while (++completion != end && run.same_task_and_kind(WorkId(completion->wr_id)));
    return static_cast<std::size_t>(completion - completions.data());
  };
  if (run.kind() == receive_kind(Side::client)) {
    return for_run([this](const ibv_wc& each) { receive(Side::client, each); });
  }
  if (run.kind() == receive_kind(Side::server)) {
    return for_run([this](const ibv_wc& each) { receive(Side::server, each); });
  }
  return for_run([this, side = side_of(run.kind())](const ibv_wc& each) {
    confirm_sends(side, WorkId(each.wr_id).sequence());
  });
}

Backlog StagedConnection::backlog(os::TimePoint now) const {
  std::uint64_t finished = 0;
  for (const auto& operation : commands_.operations) finished += operation.commands.get();
  return commands_begun_.get() != finished ? transactions_.backlog(now) : Backlog();
}

[[gnu::cold]] void StagedConnection::report_if_finished() {
  if (halted() || !transactions_.only_background_is_left()) return;
  finishing_ = false;
  report(RequestsFinished{});
}

void StagedConnection::take(Step step, Side /*side*/) {
  IBRELAY_ASSERT(step != Step::leg_ending && step != Step::leg_ended);
  if (step == Step::hear) open_.client = true;
  if (step == Step::open) open_ = {true, true};
  if (step == Step::decline && awaiting_server_ != nullptr && !halted()) {
    answer(*awaiting_server_, adapter_.decline(message_of(*awaiting_server_)));
  }
  // Receives are still reposted: keep-alives need them, and an NFS client that finds none fails.
  if (step == Step::wind_down) declining_ = finishing_ = true;
  if (step == Step::release) cut();
  if (step == Step::open || step == Step::lend || step == Step::recall || step == Step::keep) {
    take_loan_step(step);
  }
  if (step != Step::probe) return;
  for (const Side side : both_sides) {
    LegState& state = sides_[side];
    if (state.send_ops.empty()) state.send_ops.push({.kind = SendOp::Kind::probe});
  }
}

inline void StagedConnection::send_on(Side to, std::uint32_t slot, std::uint32_t length,
                                      Transaction* transaction) {
  sides_[to].send_ops.push(
      {SendOp::Kind::send, static_cast<std::uint16_t>(slot), length, transaction});
}

[[gnu::always_inline]] inline void StagedConnection::receive(Side side, const ibv_wc& completion) {
  sides_[side].traffic.count_arrivals(1, completion.byte_len);
  if (halted()) return;
  const std::uint16_t slot = WorkId(completion.wr_id).sequence();
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) [[unlikely]] {
    halt(protocol_fault(side, "immediate data, which this protocol does not use"));
  } else if (side == Side::client) {
    if (!open_.server) report(CommEstablished{});
    if (transactions_.tracked() == shape_.max_requests && shape_.excess_waits) [[unlikely]] {
      excess_.push({slot, completion.byte_len, now_});
    } else {
      on_request({slot, completion.byte_len, now_});
    }
  } else {
    on_reply(slot, completion.byte_len);
    if (!excess_.empty()) [[unlikely]] {
      take_excess();
    }
  }
}

[[gnu::cold, gnu::noinline]] void StagedConnection::take_excess() {
  while (!excess_.empty() && transactions_.tracked() < shape_.max_requests && !halted()) {
    on_request(excess_.pop());
  }
}

/// Returns false if it has halted the connection.
inline bool StagedConnection::replace(Side from, std::uint16_t slot, std::uint32_t& length,
                                      std::span<const std::byte> replacement) {
  if (replacement.empty()) [[likely]] {
    return true;
  }
  if (replacement.size() > sides_[from].slots.size) {
    halt(protocol_fault(from, "a message that outgrows its buffer when rewritten"));
    return false;
  }
  std::memcpy(sides_[from].slots.at(slot), replacement.data(), replacement.size());
  length = static_cast<std::uint32_t>(replacement.size());
  return true;
}

[[gnu::always_inline]] inline void StagedConnection::on_request(Received message) {
  using Action = protocols::Request::Action;
  const protocols::Request request =
      adapter_.on_request({sides_.client.slots.at(message.slot), message.length},
                          {transactions_.spare().region_store, shape_.max_regions});
  if (!replace(Side::client, message.slot, message.length, request.replacement)) return;
  if (request.action == Action::track) [[likely]] {
    track(request, message);
  } else if (request.action == Action::fail) {
    halt(protocol_fault(Side::client, request.fault));
  } else {
    send_on(Side::server, message.slot, message.length);
  }
}

[[gnu::always_inline]] inline void StagedConnection::track(const protocols::Request& request,
                                                           Received message) {
  const auto refuse = [this](const char* fault) { halt(protocol_fault(Side::client, fault)); };
  if (declining_ && !request.background && awaiting_partner_ == nullptr) [[unlikely]] {
    // The server never sees it, so the client can safely repeat it on its next connection.
    return sides_.client.free_slots.push(message.slot);
  }
  if (transactions_.tracked() == shape_.max_requests) {
    return refuse("more requests outstanding than the agreed depth");
  }
  if (request.region_count > shape_.max_regions) return refuse("too many regions in one request");
  Transaction& transaction = transactions_.spare();
  if (!transactions_.track(request.id)) return refuse("a request id that is already outstanding");

  transaction.slot = message.slot;
  transaction.length = message.length;
  transaction.arrived.set(request.background ? 0 : message.time);
  commands_begun_.add(request.background ? 0 : 1);
  transaction.inspect = request.inspect;
  // Field by field: one wide load would stall until the adapter's narrow stores had retired.
  transaction.tally = {request.tally.operation, false, request.tally.bytes};
  transaction.clear_first = request.clear_first;
  transaction.background = request.background;
  transaction.memo = request.memo;
  transaction.partner = nullptr;
  transaction.region_count = request.region_count;
  transaction.staging_length = 0;
  for (const Region& region : transaction.regions()) {
    if (region.length == 0 || region.address + region.length < region.address) {
      return refuse("a region that is empty or wraps around the address space");
    }
    transaction.staging_length += staged_length(region);
  }

  if (awaiting_partner_ != nullptr) [[unlikely]] {
    if (request.joins_next) return refuse("more than two requests joined together");
    if (request.inspect || awaiting_partner_->inspect) {
      return refuse("a request that may not be joined to another");
    }
    awaiting_partner_->partner = &transaction;
    admit_or_defer(*std::exchange(awaiting_partner_, nullptr));
  } else if (request.joins_next) [[unlikely]] {
    awaiting_partner_ = &transaction;
  } else {
    admit_or_defer(transaction);
  }
}

/// A keep-alive never waits for a share.
[[gnu::always_inline]] inline void StagedConnection::admit_or_defer(Transaction& first) {
  if (is_paced() && !first.background) [[unlikely]] {
    return deferred_.push(&first);
  }
  admit(first);
}

void StagedConnection::admit_in_its_turn(Transaction& first) { admit(first); }

/// Requests that need staging take turns. Those that need none overtake them, if the shape allows.
[[gnu::always_inline]] inline void StagedConnection::admit(Transaction& first) {
  if (reorder_window_) reorder_window_->add(first);
  const std::uint64_t needed =
      first.staging_length + (first.partner != nullptr ? first.partner->staging_length : 0);
  if (needed == 0) {
    end_wait(first);
    forward(first);
  } else if (needed > shape_.staging_size) {
    halt(protocol_fault(Side::client, "a request larger than staging_size"));
  } else if (!waiting_.empty() || !try_stage(first)) {
    waiting_.push(&first);
    counters_.waits.add(1);
  }
}

/// Reserves for a request and its partner all at once, or not at all.
bool StagedConnection::try_stage(Transaction& first) {
  Transaction* const second = first.partner;
  const std::uint32_t regions = first.region_count + (second != nullptr ? second->region_count : 0);
  const std::uint64_t length =
      first.staging_length + (second != nullptr ? second->staging_length : 0);
  if (regions > free_regions_) return false;
  const std::optional<std::uint64_t> offset = area_->arena.take(length);
  if (!offset) [[unlikely]] {
    ask_for_staging(length);
    return false;
  }
  free_regions_ -= regions;
  counters_.bytes_in_use.add(length);
  IBRELAY_CHECK(*offset + length <= area_->memory.bytes.size() &&
                *offset % protocols::staging_alignment == 0);

  first.area = area_;
  first.staging_offset = *offset;
  bool pulls = stage(first);
  if (second != nullptr) {
    second->area = area_;
    second->staging_offset = *offset + first.staging_length;
    pulls |= stage(*second);
  }
  end_wait(first);
  if (pulls) {
    sides_.client.send_ops.push({.kind = SendOp::Kind::pull, .transaction = &first});
  } else {
    forward(first);
  }
  return true;
}

/// Makes the request name its staging. Returns whether any of that must be pulled first.
inline bool StagedConnection::stage(Transaction& transaction) {
  if (transaction.region_count == 0) return false;
  bool pulls = false;
  const RegisteredMemory& memory = transaction.area->memory;
  std::byte* copy = &memory.bytes[transaction.staging_offset];
  Region* staged = staged_regions_.data();
  for (const Region& region : transaction.regions()) {
    *staged++ = {reinterpret_cast<std::uintptr_t>(copy), memory.rkey, region.length, region.pull};
    if (transaction.clear_first && !region.pull) std::memset(copy, 0, region.length);
    pulls |= region.pull;
    copy += staged_length(region);
  }
  adapter_.rewrite(message_of(transaction), {staged_regions_.data(), transaction.region_count});
  return pulls;
}

[[gnu::always_inline]] inline void StagedConnection::end_wait(Transaction& first) {
  for (Transaction* each = &first; each != nullptr; each = each->partner) {
    each->advance(Stage::received, Stage::pulling);
    each->staged = now_;
  }
}

[[gnu::always_inline]] inline void StagedConnection::forward(Transaction& first) {
  if (reorder_window_) return forward_in_order(first);
  hand_to_server(first);
}

[[gnu::noinline]] void StagedConnection::forward_in_order(Transaction& ready) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): forward() has checked it
  reorder_window_->on_ready(ready, [this](Transaction& each) { hand_to_server(each); });
}

[[gnu::always_inline]] inline void StagedConnection::hand_to_server(Transaction& first) {
  for (Transaction* each = &first; each != nullptr; each = each->partner) {
    each->advance(Stage::pulling, Stage::at_server);
    each->forwarded = now_;
    if (each->inspect && is_answered_on_inspection(*each)) [[unlikely]] {
      return;
    }
    send_on(Side::server, each->slot, each->length);
  }
}

[[gnu::always_inline]] inline void StagedConnection::on_reply(std::uint16_t slot,
                                                              std::uint32_t length) {
  using Action = protocols::Reply::Action;
  const protocols::Reply reply = adapter_.on_reply({sides_.server.slots.at(slot), length});
  if (!replace(Side::server, slot, length, reply.replacement)) return;
  if (reply.action != Action::finish) [[unlikely]] {
    if (reply.action == Action::fail) return halt(protocol_fault(Side::server, reply.fault));
    if (reply.action == Action::forward) return send_on(Side::client, slot, length);
    if (follows_up(reply.id, slot)) return;
  }

  // The client may reuse the id as soon as it has the reply, before we learn that it has.
  Transaction* const transaction = transactions_.untrack(reply.id);
  if (transaction == nullptr || transaction->stage() != Stage::at_server) {
    return halt(protocol_fault(Side::server, "a reply to no outstanding request"));
  }
  transaction->advance(Stage::at_server, Stage::answered);
  transaction->answered = now_;
  if (const char* fault = finish(*transaction, {sides_.server.slots.at(slot), length})) {
    return halt(protocol_fault(Side::server, fault));
  }
  send_on(Side::client, slot, length, transaction);
}

inline const char* StagedConnection::finish(Transaction& transaction, protocols::Bytes reply) {
  const std::span<const Region> regions = transaction.regions();
  const protocols::Pending pending{transaction.memo,
                                   regions,
                                   prepare_to_finish(transaction),
                                   {transaction.push_lengths, regions.size()},
                                   transaction.tally};
  if (const char* fault = adapter_.finish(reply, pending, *this)) return fault;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    if (transaction.push_lengths[index] > (regions[index].pull ? 0 : regions[index].length)) {
      return "a reply that claims more than the client offered";
    }
  }
  return nullptr;
}

inline void StagedConnection::confirm_sends(Side side, std::uint16_t sequence) {
  Ring<SendOp>& send_ops = sides_[side].send_ops;
  IBRELAY_CHECK(send_ops.count_through(sequence) <=
                sides_[side].posted - send_ops.begin_position());
  for (std::uint32_t count = send_ops.count_through(sequence); count != 0; --count) {
    const SendOp op = send_ops.pop();
    if (op.kind == SendOp::Kind::send) {
      sides_[opposite(side)].traffic.confirmed.add(1);
      sides_[opposite(side)].free_slots.push(op.slot);
      if (op.transaction != nullptr) retire(*op.transaction);
    } else if (op.kind == SendOp::Kind::pull && !halted()) {
      forward(*op.transaction);
    } else if (op.kind == SendOp::Kind::turn_back) {
      confirm_turned_back(side, op);
    }
  }
  if (side == Side::client) client_liveness_.on_acknowledged(send_ops.begin_position());
  if (!waiting_.empty()) stage_waiting();
}

[[gnu::noinline]] void StagedConnection::stage_waiting() {
  while (!waiting_.empty() && !halted() && try_stage(*waiting_.front())) waiting_.pop();
}

[[gnu::always_inline]] inline void StagedConnection::count(const Transaction& transaction) {
  const std::uint64_t served = transaction.answered - transaction.forwarded;
  const std::uint64_t waited = transaction.staged - transaction.arrived.get();
  const std::uint64_t moved = now_ - transaction.staged - served;
  commands_.count(transaction.tally);
  commands_.time(Delay::server, served);
  commands_.time(Delay::moving, moved);
  commands_.time(Delay::waiting, waited);
}

[[gnu::always_inline]] inline void StagedConnection::retire(Transaction& transaction) {
  transaction.advance(Stage::answered, Stage::free);
  if (!transaction.background) count(transaction);
  if (transaction.staging_length != 0) {
    IBRELAY_CHECK(transaction.staging_length <= counters_.bytes_in_use.get());
    transaction.area->arena.give_back(transaction.staging_offset, transaction.staging_length);
    free_regions_ += transaction.region_count;
    IBRELAY_CHECK(free_regions_ <= region_budget(shape_));
    counters_.bytes_in_use.set(counters_.bytes_in_use.get() - transaction.staging_length);
  }
  transactions_.free(transaction);
}

[[gnu::cold, gnu::noinline]] void StagedConnection::confirm_turned_back(Side side, SendOp op) {
  sides_[side].traffic.confirmed.add(1);
  sides_[side].free_slots.push(op.slot);
  if (op.transaction != nullptr) retire(*op.transaction);
}

[[gnu::cold]] void StagedConnection::abandon(std::uint32_t id) {
  // A closing connection has not tracked the requests that it declined.
  Transaction* const transaction = transactions_.find(id);
  if (transaction == nullptr || transaction->stage() != Stage::at_server) return;
  transactions_.untrack(id);
  transaction->advance(Stage::at_server, Stage::answered);
  transaction->answered = now_;
  transaction->tally = {.operation = transaction->tally.operation, .failed = true};
  retire(*transaction);
}

[[gnu::cold, gnu::noinline]] void StagedConnection::fail(const ibv_wc& completion) {
  const WorkId work(completion.wr_id);
  const Side side = side_of(work.kind());
  Fault::Kind kind = Fault::Kind::receive;
  if (work.kind() == send_kind(side)) {
    const Ring<SendOp>& send_ops = sides_[side].send_ops;
    const SendOp& op =
        send_ops.at(send_ops.begin_position() + send_ops.count_through(work.sequence()) - 1);
    kind = op.kind == SendOp::Kind::probe ? Fault::Kind::probe : Fault::Kind::send;
  }
  halt({side, kind, completion.status});
}

[[gnu::cold, gnu::noinline]] void StagedConnection::halt(Fault fault) {
  cut();
  report_fault(fault);
}

}  // namespace ibrelay::worker
