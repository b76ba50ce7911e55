#include "control/session/circuit_owner.hpp"

#include "base/os/assert.hpp"
#include "control/memory/error_from.hpp"

namespace ibrelay::control {

using worker::Side;
using worker::Step;

void CircuitOwner::build(std::unique_ptr<worker::Circuit> circuit, Then then,
                         std::function<void(const Error&)> otherwise) {
  circuit_ = std::move(circuit);
  enter(Stage::allocating);
  retiring_ = false;
  then_ = std::move(then);
  const auto allocate = [this] {
    allocation_error_ = error_from([this] { circuit_->allocate(); });
  };
  helper_.run(allocate, [this, otherwise = std::move(otherwise)] { assemble(otherwise); });
}

void CircuitOwner::assemble(const std::function<void(const Error&)>& otherwise) {
  enter(Stage::assembling);
  if (retiring_) return free();
  if (allocation_error_) return otherwise(*allocation_error_);
  if (const auto error = error_from([this] { circuit_->assemble(); })) return otherwise(*error);
  enter(Stage::running);
  await(Step::start);
}

void CircuitOwner::await(Step step) {
  awaited_step_ = step;
  awaited_answers_ = circuit_->order(step);
}

void CircuitOwner::on(worker::Done done, const std::optional<CloseReason>& reason) {
  if (done.step != awaited_step_ || --awaited_answers_ != 0) return;
  if (stage_ != Stage::releasing) return proceed();
  settle(reason);
  free();
}

void CircuitOwner::retire(Then then) {
  then_ = std::move(then);
  retiring_ = true;
  if (stage_ == Stage::empty) {
    proceed();
  } else if (stage_ == Stage::assembling) {
    free();
  } else if (stage_ == Stage::running) {
    enter(Stage::releasing);
    circuit_->fail_qps();
    await(Step::release);
  }
}

void CircuitOwner::settle(const std::optional<CloseReason>& reason) {
  // A server that disconnects with requests unanswered has failed its client.
  const bool repeated = circuit_->client_repeats_requests() && reason && is_orderly(reason->code) &&
                        reason->code != Reason::server_disconnected;
  const bool abandoned = repeated || circuit_->confirms_end_to_end();
  settled_ = std::make_unique<Totals>(totals());
  for (const Side side : worker::both_sides) {
    Counts& counts = settled_->from[side];
    const std::uint64_t sent = circuit_->traffic(side).sent.get();
    counts.unconfirmed = sent - counts.confirmed;
    const worker::Drops* drops = circuit_->drops(side);
    counts.discarded = counts.received - sent - (drops != nullptr ? drops->total() : 0);
    if (abandoned) {
      counts.abandoned = std::exchange(counts.unconfirmed, 0) + std::exchange(counts.discarded, 0);
    }
  }
}

void CircuitOwner::free() {
  enter(Stage::freeing);
  qp_keeper_ ? circuit_->destroy_tasks() : circuit_->dismantle();
  helper_.run([this] { qp_keeper_ ? circuit_->free_memory() : circuit_.reset(); },
              [this] {
                enter(Stage::empty);
                if (qp_keeper_) qp_keeper_(std::move(circuit_));
                proceed();
              });
}

void CircuitOwner::enter(Stage next) {
  const bool in_order = static_cast<int>(next) == static_cast<int>(stage_) + 1;
  const bool never_ran = stage_ == Stage::assembling && next == Stage::freeing;
  IBRELAY_ASSERT(in_order || never_ran || (stage_ == Stage::freeing && next == Stage::empty));
  stage_ = next;
}

void CircuitOwner::proceed() { std::exchange(then_, nullptr)(); }

Totals CircuitOwner::totals() const {
  if (running() == nullptr) return settled_ ? *settled_ : Totals();
  Totals totals;
  totals.throttle_waits = circuit_->throttled(&worker::ThrottleCounters::waits);
  totals.throttle_overdue = circuit_->throttled(&worker::ThrottleCounters::overdue);
  if (const auto* commands = circuit_->commands()) totals.commands.emplace() += *commands;
  for (const Side side : worker::both_sides) {
    const worker::Traffic& traffic = circuit_->traffic(side);
    totals.from[side] = {.received = traffic.received.get(),
                         .bytes = traffic.bytes.get(),
                         .confirmed = traffic.confirmed.get(),
                         .window_full = traffic.window_full.get()};
    if (const worker::Drops* drops = circuit_->drops(side)) {
      totals.drops["too_large"] += drops->too_large.get();
      totals.drops["stranger"] += drops->stranger.get();
      totals.drops["looped"] += drops->looped.get();
    }
    if (const worker::StagingCounters* staging = circuit_->staging(side)) {
      totals.pulled_bytes += staging->pulled_bytes.get();
      totals.pushed_bytes += staging->pushed_bytes.get();
      totals.staging_waits += staging->waits.get();
    }
  }
  return totals;
}

Credits CircuitOwner::credits(Side from) const {
  if (running() == nullptr) return {};
  const worker::Traffic& traffic = circuit_->traffic(from);
  const std::uint64_t window = circuit_->window(from);
  // The worker moves on between these reads, so their difference may be out of range.
  const std::uint64_t received = traffic.received.get();
  const std::uint64_t free = std::min(traffic.granted.get() - received, window);
  return {window, window - free, std::min<std::uint64_t>(traffic.fewest_credits.get(), window)};
}

}  // namespace ibrelay::control
