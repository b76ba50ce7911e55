#include "kinds/staged/task/staged_connection.hpp"

#include <cstring>

namespace ibrelay::worker {
namespace {

using protocols::Region;
using Stage = Transaction::Stage;

/// Every send operation but the probe holds a slot.
std::uint32_t most_send_ops(const PerSide<Slots>& slots) {
  return slots.client.count + slots.server.count + 1;
}

Fault protocol_fault(Side side, const char* detail) {
  return {side, Fault::Kind::protocol, 0, detail};
}

}  // namespace

StagedConnection::StagedConnection(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
                                   const protocols::Shape& shape, protocols::Adapter& adapter)
    : Task(connection, cqs),
      legs_{{wiring.slots.client, most_send_ops(wiring.slots),
             static_cast<std::uint16_t>(connection)},
            {wiring.slots.server, most_send_ops(wiring.slots),
             static_cast<std::uint16_t>(connection)}},
      adapter_(adapter),
      shape_(shape),
      // There are requests that await replies, requests whose replies hold a slot, and the spare.
      transactions_(shape.max_requests + shape.reply_slots + 1, shape.max_regions, connection),
      staging_(*this, {wiring.staging, {wiring.legs.client.lkey, 0}, wiring.staging_rkey}, shape),
      excess_(shape.request_slots),
      throttled_(shape.max_requests),
      observer_(*wiring.observer),
      free_slots_{Ring<std::byte*>(wiring.slots.client.count),
                  Ring<std::byte*>(wiring.slots.server.count)} {
  for (const Side side : both_sides) {
    const Slots& slots = wiring.slots[side];
    IBRELAY_ASSERT(std::uint64_t{slots.count} * slots.stride <= UINT32_MAX);
    for (std::uint32_t slot = 0; slot < slots.count; ++slot) free_slot(side, slots.at(slot));
  }
  // A wr_id has 16 bits for a slot, or for a position in a ring of send operations.
  IBRELAY_ASSERT(wiring.slots.client.count + wiring.slots.server.count <= UINT16_MAX);
  if (shape.max_overtakes) {
    reorder_window_ = std::make_unique<ReorderWindow>(*shape.max_overtakes, shape.max_requests);
  }
}

std::uint32_t StagedConnection::send_depth(const protocols::Shape& shape, Side side) {
  constexpr std::uint32_t probe = 1;
  // A client is answered by the relay only once, but a server may be asked again for each reply.
  const std::uint32_t answers = shape.sends_local_replies ? 1 : 0;
  if (side == Side::server) return shape.request_slots + answers * shape.reply_slots + probe;
  return shape.reply_slots + Staging::region_budget(shape) + answers + probe;
}

Backlog StagedConnection::backlog(os::TimePoint now) const {
  std::uint64_t finished = 0;
  for (const auto& operation : commands_.operations) finished += operation.commands.get();
  return commands_begun_.get() != finished ? transactions_.backlog(now) : Backlog();
}

void StagedConnection::settle() {
  if (is_finishing_ && is_open_.server && !is_stopped() &&
      transactions_.only_background_is_left()) {
    is_finishing_ = false;
    notify(&Observer::on_drained);
  }
  is_settled_ = is_open_.server && !is_finishing_ && !staging_.has_waiting() &&
                !staging_.is_recalled() && throttled_.empty() && excess_.empty();
}

void StagedConnection::free_slot(Side side, std::byte* slot) {
  is_settled_ = false;
  free_slots_[side].push(slot);
}

void StagedConnection::on_step(Step step) {
  is_settled_ = false;
  if (step == Step::open) {
    is_open_.client = is_open_.server = true;
    staging_.allow_leases();
  } else if (step == Step::drain) {
    // Receives are still reposted: keep-alives need them, and an NFS client that finds none fails.
    is_draining_ = is_finishing_ = true;
  } else if (step == Step::probe) {
    for (const Side side : both_sides) legs_[side].probe_if_idle();
  }
}

void StagedConnection::on_lease(const LeaseCommand& command) {
  staging_.on_lease(command);
  is_settled_ = false;
}

void StagedConnection::refuse_client() {
  if (awaiting_server_ == nullptr || is_stopped()) return;
  answer(*awaiting_server_, adapter_.decline(awaiting_server_->message()));
}

[[gnu::noinline]] void StagedConnection::resume_requests() {
  if (is_stopped() || (!staging_.has_waiting() && !staging_.is_recalled() && throttled_.empty()))
    return;
  now_ = context().batch_time();
  stage_waiting();
  if (staging_.is_recalled() && staging_.return_lease_if_unused()) stage_waiting();
  while (!throttled_.empty() && !is_stopped() && allowance(throttled_.next_demand()) != 0) {
    admit(throttled_.pop());
  }
}

inline void StagedConnection::send_on(Side to, std::byte* slot, std::uint32_t length,
                                      Transaction* transaction) {
  legs_[to].send_ops.push({SendOp::Kind::send, 0, length, slot, transaction});
}

/// Counts a message, and returns whether it is to be acted on.
[[gnu::always_inline]] inline bool StagedConnection::accept_message(Side side,
                                                                    std::uint32_t length) {
  legs_[side].traffic.count_arrivals(1, length);
  if (is_stopped()) [[unlikely]]
    return false;
  flush_later();
  now_ = context().batch_time();
  return true;
}

// The handlers of completions are flattened, so that what is inlined in them does not depend on the
// size of the whole program.

[[gnu::flatten, gnu::noinline]] void StagedConnection::on_client_message(std::byte* slot,
                                                                         std::uint32_t length) {
  if (!accept_message(Side::client, length)) return;
  if (!is_open_.server) [[unlikely]]
    report_established();
  const Received message{slot, length, now_};
  if (transactions_.tracked() == shape_.max_requests && shape_.queues_excess) [[unlikely]] {
    is_settled_ = false;
    return excess_.push(message);
  }
  on_request(message);
}

[[gnu::cold, gnu::noinline]] void StagedConnection::report_established() {
  report(CommEstablished{});
}

[[gnu::flatten, gnu::noinline]] void StagedConnection::on_server_message(std::byte* slot,
                                                                         std::uint32_t length) {
  if (!accept_message(Side::server, length)) return;
  on_reply(slot, length);
  if (!is_settled_) [[unlikely]]
    take_excess();
}

[[gnu::noinline]] void StagedConnection::take_excess() {
  while (!excess_.empty() && transactions_.tracked() < shape_.max_requests && !is_stopped()) {
    on_request(excess_.pop());
  }
}

/// Writes the adapter's replacement over a message. Returns false if it does not fit.
inline bool StagedConnection::replace(Side from, std::byte* slot, std::uint32_t& length,
                                      std::span<const std::byte> replacement) {
  if (replacement.empty()) [[likely]] {
    return true;
  }
  if (replacement.size() > legs_[from].slots.size) {
    stop_with(protocol_fault(from, "a message that outgrows its buffer when rewritten"));
    return false;
  }
  std::memcpy(slot, replacement.data(), replacement.size());
  length = static_cast<std::uint32_t>(replacement.size());
  return true;
}

[[gnu::always_inline]] inline void StagedConnection::on_request(Received message) {
  using Action = protocols::Request::Action;
  const protocols::Request request = adapter_.on_request(
      {message.slot, message.length}, {transactions_.spare().region_store, shape_.max_regions});
  if (!replace(Side::client, message.slot, message.length, request.replacement)) return;
  if (request.action == Action::track) [[likely]] {
    track(request, message);
  } else if (request.action == Action::fail) {
    stop_with(protocol_fault(Side::client, request.fault));
  } else {
    send_on(Side::server, message.slot, message.length);
  }
}

[[gnu::always_inline]] inline void StagedConnection::track(const protocols::Request& request,
                                                           Received message) {
  const auto refuse = [this](const char* fault) { stop_with(protocol_fault(Side::client, fault)); };
  if (is_draining_ && !request.background && awaiting_partner_ == nullptr) [[unlikely]] {
    // The server never sees it, so the client can safely repeat it on its next connection.
    return free_slot(Side::client, message.slot);
  }
  if (transactions_.tracked() == shape_.max_requests) {
    return refuse("more requests outstanding than the agreed depth");
  }
  if (request.region_count > shape_.max_regions) return refuse("too many regions in one request");
  Transaction& transaction = transactions_.spare();
  if (!transactions_.track(request.id)) return refuse("a request id that is already outstanding");

  transaction.slot = message.slot;
  transaction.length = message.length;
  if (request.background) [[unlikely]] {
    transaction.arrived.set(0);
  } else {
    transaction.arrived.set(message.time);
    commands_begun_.add(1);
  }
  if (const char* fault = transaction.describe(request)) return refuse(fault);

  if (awaiting_partner_ != nullptr || request.fused_with_next) [[unlikely]] {
    return join(transaction, request.fused_with_next);
  }
  admit_or_throttle(transaction);
}

/// Takes one of two requests that must be forwarded together.
[[gnu::cold, gnu::noinline]] void StagedConnection::join(Transaction& transaction,
                                                         bool is_fused_with_next) {
  const auto refuse = [this](const char* fault) { stop_with(protocol_fault(Side::client, fault)); };
  if (awaiting_partner_ == nullptr) return void(awaiting_partner_ = &transaction);
  if (is_fused_with_next) return refuse("more than two requests joined together");
  if (transaction.inspect || awaiting_partner_->inspect) {
    return refuse("a request that may not be joined to another");
  }
  awaiting_partner_->partner = &transaction;
  admit_or_throttle(*std::exchange(awaiting_partner_, nullptr));
}

/// A background request, such as a keep-alive, never waits for a rate limit.
[[gnu::always_inline]] inline void StagedConnection::admit_or_throttle(Transaction& first) {
  if (is_paced() && !first.background) [[unlikely]] {
    is_settled_ = false;
    return throttled_.push(first);
  }
  admit(first);
}

[[gnu::always_inline]] inline void StagedConnection::admit(Transaction& first) {
  reorder_window_ ? admit_in_order(first) : stage(first);
}

[[gnu::noinline, gnu::flatten]] void StagedConnection::admit_in_order(Transaction& first) {
  reorder_window_->add(first);
  stage(first);
}

/// Requests get staging in order of arrival. One that needs none overtakes, if the shape allows.
[[gnu::always_inline]] inline void StagedConnection::stage(Transaction& first) {
  const std::uint64_t needed = first.joint_staging_length();
  if (needed == 0) {
    first.with_partner([this](Transaction& each) { end_wait(each); });
    forward(first);
  } else if (staging_.reserve_or_queue(first)) {
    on_staged(first);
  } else if (needed > shape_.staging_size) {
    stop_with(protocol_fault(Side::client, "a request larger than staging_size"));
  } else {
    is_settled_ = false;
  }
}

void StagedConnection::on_staged(Transaction& first) {
  bool pulls = false;
  first.with_partner([&](Transaction& each) {
    end_wait(each);
    pulls |= staging_.rewrite(each, adapter_);
  });
  if (pulls) {
    legs_.client.send_ops.push({.kind = SendOp::Kind::pull, .transaction = &first});
  } else {
    forward(first);
  }
}

[[gnu::always_inline]] inline void StagedConnection::end_wait(Transaction& transaction) const {
  transaction.advance(Stage::received, Stage::pulling);
  transaction.staged = now_;
}

[[gnu::always_inline]] inline void StagedConnection::forward(Transaction& first) {
  if (reorder_window_) return forward_in_order(first);
  send_to_server(first);
}

[[gnu::noinline]] void StagedConnection::forward_in_order(Transaction& ready) {
  reorder_window_->on_ready(ready, [this](Transaction& each) { send_to_server(each); });
}

[[gnu::always_inline]] inline void StagedConnection::send_to_server(Transaction& first) {
  // A request that is inspected has no partner.
  first.with_partner([this](Transaction& each) {
    each.advance(Stage::pulling, Stage::at_server);
    each.forwarded = now_;
    if (each.inspect && is_answered_on_inspection(each)) [[unlikely]]
      return;
    send_on(Side::server, each.slot, each.length);
  });
}

[[gnu::always_inline]] inline void StagedConnection::on_reply(std::byte* slot,
                                                              std::uint32_t length) {
  using Action = protocols::Reply::Action;
  const protocols::Reply reply = adapter_.on_reply({slot, length});
  if (!replace(Side::server, slot, length, reply.replacement)) return;
  if (reply.action != Action::finish && reply.action != Action::push_all) [[unlikely]] {
    if (reply.action == Action::fail) return stop_with(protocol_fault(Side::server, reply.fault));
    if (reply.action == Action::forward) return send_on(Side::client, slot, length);
    if (follows_up(reply.id, slot)) return;
  }

  // The client may reuse the id as soon as it has the reply, before we learn that it has.
  Transaction* const transaction = transactions_.untrack(reply.id);
  if (transaction == nullptr || transaction->stage() != Stage::at_server) {
    return stop_with(protocol_fault(Side::server, "a reply to no outstanding request"));
  }
  transaction->advance(Stage::at_server, Stage::answered);
  transaction->answered = now_;
  if (reply.action == Action::push_all) {
    transaction->for_each_region(
        [&](std::size_t index, const Region& region, std::uint64_t /*offset*/) {
          transaction->push_lengths[index] = region.pull ? 0 : region.length;
        });
  } else if (const char* fault = finish(*transaction, {slot, length})) {
    return stop_with(protocol_fault(Side::server, fault));
  }
  send_on(Side::client, slot, length, transaction);
}

[[gnu::noinline]] const char* StagedConnection::finish(Transaction& transaction,
                                                       protocols::Bytes reply) {
  const std::span<const Region> regions = transaction.regions();
  const protocols::Pending pending{transaction.request_context,
                                   regions,
                                   staging_.copies_of(transaction),
                                   {transaction.push_lengths, regions.size()},
                                   transaction.io_stats};
  if (const char* fault = adapter_.finish(reply, pending, *this)) return fault;
  bool fits = true;
  transaction.for_each_region(
      [&](std::size_t index, const Region& region, std::uint64_t /*offset*/) {
        fits &= transaction.push_lengths[index] <= (region.pull ? 0 : region.length);
      });
  return fits ? nullptr : "a reply that claims more than the client offered";
}

bool StagedConnection::confirm(Side side, const SendOp& op) {
  if (op.kind != SendOp::Kind::send) [[unlikely]] {
    confirm_other(side, op.kind, op.slot, op.transaction);
    return false;
  }
  legs_[opposite(side)].traffic.confirmed.add(1);
  if (side == Side::client && op.transaction != nullptr) {
    now_ = context().batch_time();
    retire(*op.transaction);
  }
  return true;
}

[[gnu::noinline, gnu::flatten]] void StagedConnection::confirm_other(Side side, SendOp::Kind kind,
                                                                     std::byte* slot,
                                                                     Transaction* transaction) {
  flush_later();
  now_ = context().batch_time();
  if (kind == SendOp::Kind::pull && !is_stopped()) forward(*transaction);
  if (kind != SendOp::Kind::local_reply) return;
  legs_[side].traffic.confirmed.add(1);
  free_slot(side, slot);
  if (transaction != nullptr) retire(*transaction);
}

void StagedConnection::on_client_acknowledged() {
  client_liveness_.on_acknowledged(legs_.client.send_ops.begin_position());
  // Requests may have been waiting for staging, or for this evidence that the client is alive.
  if (!is_settled_ || legs_.server.ops_to_post() != 0) [[unlikely]]
    flush_later();
}

[[gnu::noinline]] void StagedConnection::stage_waiting() {
  while (Transaction* first = is_stopped() ? nullptr : staging_.reserve_next()) on_staged(*first);
}

[[gnu::always_inline]] inline void StagedConnection::retire(Transaction& transaction) {
  transaction.advance(Stage::answered, Stage::free);
  if (!transaction.background) transaction.count_in(commands_, now_);
  staging_.release(transaction);
  transactions_.free(transaction);
}

[[gnu::noinline]] bool StagedConnection::is_answered_on_inspection(Transaction& transaction) {
  const std::uint32_t length =
      adapter_.inspect(transaction.message(), staging_.copies_of(transaction), *this);
  answer(transaction, length);
  if (length == 0 && !is_open_.server) awaiting_server_ = &transaction;
  return length != 0;
}

/// Sends the client what the adapter wrote over its request, if anything.
void StagedConnection::answer(Transaction& transaction, std::uint32_t length) {
  if (length == 0) return;
  IBRELAY_ASSERT(length <= transaction.length && !has_answered_);
  has_answered_ = true;
  transactions_.untrack(transaction.id);
  transaction.advance(Stage::at_server, Stage::answered);
  transaction.answered = now_;
  transaction.io_stats.failed = true;
  reply_locally(Side::client, transaction.slot, length, &transaction);
}

/// Lets the adapter answer a server's reply with a further request. Returns whether it did.
[[gnu::noinline]] bool StagedConnection::follows_up(std::uint32_t id, std::byte* slot) {
  const Transaction* const transaction = transactions_.find(id);
  if (transaction == nullptr || transaction->stage() != Stage::at_server) return false;
  const Slots& slots = legs_.server.slots;
  const std::uint32_t length =
      adapter_.follow_up({slot, slots.size}, staging_.copies_of(*transaction));
  if (length != 0) reply_locally(Side::server, slot, length, nullptr);
  return length != 0;
}

void StagedConnection::reply_locally(Side side, std::byte* slot, std::uint32_t length,
                                     Transaction* transaction) {
  IBRELAY_ASSERT(shape_.sends_local_replies && length <= legs_[side].slots.size);
  legs_[side].send_ops.push({SendOp::Kind::local_reply, 0, length, slot, transaction});
}

[[gnu::cold]] void StagedConnection::abandon(std::uint32_t id) {
  // A closing connection has not tracked the requests that it dropped.
  Transaction* const transaction = transactions_.find(id);
  if (transaction == nullptr || transaction->stage() != Stage::at_server) return;
  transactions_.untrack(id);
  transaction->advance(Stage::at_server, Stage::answered);
  transaction->answered = now_;
  transaction->io_stats = {.operation = transaction->io_stats.operation, .failed = true};
  retire(*transaction);
}

[[gnu::cold, gnu::noinline]] void StagedConnection::fail(const ibv_wc& completion) {
  const WorkId work(completion.wr_id);
  const Side side = StagedLeg::side_of(work.kind());
  if (completion.status == IBV_WC_SUCCESS) {
    legs_[side].traffic.count_arrivals(1, completion.byte_len);
    if (is_stopped()) return;
    return stop_with(protocol_fault(side, "immediate data, which this protocol does not use"));
  }
  Fault::Kind kind = Fault::Kind::receive;
  if (work.kind() == StagedLeg::send_kind(side)) {
    // A probe is queued only when there is nothing else, so it is always the oldest.
    const SendOp& oldest = legs_[side].send_ops.front();
    const bool is_probe = oldest.kind == SendOp::Kind::probe && oldest.sequence == work.sequence();
    kind = is_probe ? Fault::Kind::probe : Fault::Kind::send;
  }
  stop_with({side, kind, completion.status});
}

}  // namespace ibrelay::worker
