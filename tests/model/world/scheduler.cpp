#include "world/scheduler.hpp"

#include <stdexcept>
#include <utility>

namespace ibrelay::model {
namespace {

/// Any time but zero, which code might take for "never set".
constexpr os::TimePoint model_epoch{1000h};
constexpr std::uint64_t most_turns_without_progress = 1'000'000;

}  // namespace

Scheduler::Scheduler(Fabric& fabric) : fabric_(fabric) {
  fabric_.on_call([this](std::string_view call) {
    if (call != "ibv_post_send") {
      freeze_if_due();
      preempt();
      return;
    }
    // The call that posts stands for the doorbell itself, after which no check could help. A freeze
    // stops every thread, so it must not begin in one that runs while this call is preempted.
    std::optional<Freeze> postponed = std::exchange(freeze_, std::nullopt);
    preempt();
    if (!freeze_) freeze_ = std::move(postponed);
  });
  // The call itself returns at once, but its loop gets no other turn until the time has passed.
  fabric_.on_block([this](Duration time) {
    if (current_ != nullptr) current_->blocked_until = fabric_.now() + time;
  });
}

Scheduler::~Scheduler() {
  fabric_.on_call({});
  fabric_.on_block({});
}

os::TimePoint Scheduler::now() const { return model_epoch + fabric_.now(); }

void Scheduler::add(os::Loop& loop, const std::string& name) {
  threads_.push_back({&loop, name, fabric_.now()});
}

void Scheduler::wake(const os::Loop& loop) {
  loop_ran_ = true;
  for (Thread& thread : threads_) {
    if (thread.loop == &loop) thread.runs_at = std::min(thread.runs_at, fabric_.now());
  }
}

void Scheduler::set_paused(std::string_view prefix, bool paused) {
  const auto named = [&](const Thread& thread) { return thread.name.starts_with(prefix); };
  if (std::ranges::none_of(threads_, named)) throw std::logic_error("no loop has that name");
  for (Thread& thread : threads_) {
    if (named(thread)) thread.paused = paused;
  }
}

std::uint64_t Scheduler::turns(std::string_view prefix) const {
  std::uint64_t total = 0;
  for (const Thread& thread : threads_) {
    if (thread.name.starts_with(prefix)) total += thread.turns;
  }
  return total;
}

bool Scheduler::run_until(const std::function<bool()>& done, Duration limit) {
  const Time deadline = fabric_.now() + limit;
  while (!done()) {
    if (turns_since_fabric_moved_ > most_turns_without_progress) {
      throw std::runtime_error("a loop spins although nothing happens");
    }
    if (!step(deadline)) {
      fabric_.advance_to(deadline);
      return done();
    }
  }
  return true;
}

bool Scheduler::step(Time limit) {
  notice_wake_ups();
  Thread* next = nullptr;
  for (Thread& thread : threads_) {
    thread.runs_at = std::max(thread.runs_at, thread.blocked_until);
    if (thread.turning || thread.paused || thread.runs_at > limit) continue;
    if (next == nullptr || thread.runs_at < next->runs_at) next = &thread;
  }
  if (fabric_.step(next != nullptr ? next->runs_at : limit)) {
    turns_since_fabric_moved_ = 0;
    return true;
  }
  if (next != nullptr) turn(*next);
  return next != nullptr;
}

void Scheduler::notice_wake_ups() {
  const std::uint64_t signals = fabric_.signals_raised();
  if (!loop_ran_ && signals == signals_seen_) return;
  loop_ran_ = false;
  signals_seen_ = signals;
  watched_.clear();
  for (const Thread& thread : threads_) {
    watched_.push_back({thread.asleep ? thread.loop->wake_fd() : -1, POLLIN});
  }
  if (poll(watched_.data(), watched_.size(), 0) <= 0) return;
  for (std::size_t index = 0; index < watched_.size(); ++index) {
    if (watched_[index].revents == 0) continue;
    Thread& thread = threads_[index];
    // As a real thread would, so that the loop acts on what was ready now and not at its turn.
    if (os::Poller* set = thread.loop->wake_set()) set->wait();
    thread.asleep = false;
    thread.runs_at =
        std::min(thread.runs_at, fabric_.now() + fabric_.random().up_to(habits_.wake_up));
  }
}

void Scheduler::turn(Thread& thread) {
  fabric_.advance_to(thread.runs_at);
  thread.asleep = false;
  thread.turning = true;
  Thread* const preempted = std::exchange(current_, &thread);
  const AsThread as(&thread);
  freeze_if_due();
  const os::TimePoint due = thread.loop->turn(*this);
  fabric_.read_rings();
  current_ = preempted;
  thread.turning = false;
  ++thread.turns;
  ++turns_since_fabric_moved_;
  loop_ran_ = true;

  const Time soonest = fabric_.now() + 1ns + fabric_.random().up_to(habits_.turn);
  thread.asleep = due != os::at_once;
  if (due == os::never) {
    thread.runs_at = Time::max();
  } else {
    thread.runs_at = thread.asleep ? std::max(soonest, due - model_epoch) : soonest;
  }
}

void Scheduler::freeze_if_due() {
  const auto is_in_engine = [](const Thread& thread) { return thread.name != "supervisor"; };
  if (!freeze_ || current_ == nullptr || !is_in_engine(*current_) || freeze_->steps_left-- != 0) {
    return;
  }
  const Freeze freeze = *std::exchange(freeze_, std::nullopt);
  const Time until = fabric_.now() + freeze.length;
  for (Thread& thread : threads_) {
    if (is_in_engine(thread)) thread.blocked_until = until + 1ns;
  }
  fabric_.after({}, freeze.on_freeze);
  loop_ran_ = true;
  while (step(until)) continue;
  fabric_.advance_to(until);
}

/// Lets everything else run while the calling loop is paused at the start of a verbs call.
void Scheduler::preempt() {
  if (current_ == nullptr || !fabric_.random().percent(habits_.preemption_percent)) return;
  const Time until = fabric_.now() + fabric_.random().up_to(habits_.preemption);
  loop_ran_ = true;
  while (step(until)) continue;
}

}  // namespace ibrelay::model
