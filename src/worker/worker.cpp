#include "worker/worker.hpp"

#include <algorithm>

#include "base/os/check.hpp"

namespace ibrelay::worker {
namespace {

/// A CQ that comes up empty this many times running is "quiet", and is polled less often.
constexpr std::uint32_t empty_polls_until_quiet = 256;
/// While there is other work, quiet CQs are polled once in this many turns.
constexpr std::uint32_t busy_turns_per_quiet_poll = 8;
/// How many quiet CQs are polled then, if that is cheap or there is nothing else to do.
constexpr std::size_t quiet_round = 16;

/// An armed CQ notifies once, so reading until its channel is empty would waste a system call.
bool take_notification(const Cq& cq) {
  ibv_cq* notified = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(cq.channel.get(), &notified, &unused) != 0) return false;
  ibv_ack_cq_events(notified, 1);
  if (cq.ring) cq.ring->count_event();
  return true;
}

bool request_notification(const Cq& cq) {
  if (!cq.ring) return ibv_req_notify_cq(cq.handle.get(), 0) == 0;
  cq.ring->arm();
  return true;
}

}  // namespace

Worker::Worker(std::optional<os::Duration> spin) : spin_(spin) { sleep_set_.add(commands_.fd()); }

void Worker::send(Command command) { commands_.send(std::move(command)); }

os::TimePoint Worker::turn(const os::Clock& clock) {
  bool worked = poll_active();
  if (!commands_.empty()) [[unlikely]] {
    context_.clock = &clock;
    worked |= run_command();
  }
  if (is_unusual_turn_) [[unlikely]] {
    return finish_unusual_turn(clock, worked);
  }
  return finish_turn(clock, worked);
}

[[gnu::always_inline]] inline os::TimePoint Worker::finish_turn(const os::Clock& clock,
                                                                bool worked) {
  if (quiet_ != 0 && (!worked || ++turns_ % busy_turns_per_quiet_poll == 0)) {
    worked |= poll_quiet(worked && verbs_cqs_ != 0 ? 1 : quiet_round);
  }
  if (!worked) return spin_or_sleep(clock);
  idle_since_ = os::never;
  return os::at_once;
}

[[gnu::noinline]] os::TimePoint Worker::finish_unusual_turn(const os::Clock& clock, bool worked) {
  if (std::exchange(asleep_, false)) worked |= poll_quiet(cqs_.size());
  is_unusual_turn_ = context_.pacer.has_tasks();
  const os::TimePoint due = finish_turn(clock, worked);
  if (!context_.pacer.has_tasks()) return due;
  // The pacer comes last, since any poll may make a task wait.
  const os::TimePoint next = context_.pacer.turn(clock.now());
  flush_tasks();
  return std::min(due, next);
}

[[gnu::always_inline]] inline bool Worker::poll_active() {
  bool worked = false;
  for (Polled *polled = cqs_.data(), *end = std::to_address(cqs_.end()) - quiet_; polled != end;) {
    if (poll(*polled) != 0) [[likely]] {
      polled++->empty_polls = 0;
      worked = true;
    } else if (++polled->empty_polls != empty_polls_until_quiet) [[likely]] {
      ++polled;
    } else {
      // Its place then holds one that has not been polled yet.
      swap_places(*polled, *--end);
      ++quiet_;
    }
  }
  return worked;
}

[[gnu::noinline]] void Worker::swap_places(Polled& one, Polled& other) { std::swap(one, other); }

[[gnu::noinline]] bool Worker::poll_quiet(std::size_t count) {
  // A full round starts at the first CQ, so that promotions cannot make it miss one.
  if (count >= cqs_.size()) next_quiet_ = first_quiet();
  bool worked = false;
  for (count = std::min(count, quiet_); count != 0; --count, ++next_quiet_) {
    if (next_quiet_ < first_quiet() || next_quiet_ >= cqs_.size()) next_quiet_ = first_quiet();
    Polled& polled = cqs_[next_quiet_];
    if (poll(polled) == 0) continue;
    polled.empty_polls = 0;
    swap_places(polled, cqs_[first_quiet()]);
    --quiet_;
    worked = true;
  }
  return worked;
}

/// A CQ that cannot be polled also raises a device event, on which the control thread ends its
/// connections.
[[gnu::always_inline]] inline std::size_t Worker::poll(const Polled& polled) {
  std::size_t count = 0;
  if (polled.ring != nullptr) {
    count = polled.ring->poll(context_, batch_size);
    if (count == 0) return 0;
    if ((context_.completion_count | context_.unflushed_count) == 0) [[likely]] {
      post_held();
    } else {
      finish_ring_batch();
    }
  } else {
    const int result = ibv_poll_cq(polled.handle, batch_size, context_.completions.data());
    if (result <= 0) return 0;
    count = static_cast<std::size_t>(result);
    dispatch(count);
    post_held();
    if (context_.unflushed_count != 0) flush_tasks();
  }
  context_.counters.completions.add(count);
  context_.knows_time = false;
  return count;
}

[[gnu::noinline]] void Worker::finish_ring_batch() {
  if (context_.completion_count != 0) dispatch(std::exchange(context_.completion_count, 0));
  post_held();
  flush_tasks();
}

[[gnu::always_inline]] inline void Worker::dispatch(std::size_t count) {
  std::span<const ibv_wc> completions(context_.completions.data(), count);
  do {
    const WorkId work(completions.front().wr_id);
    IBRELAY_CHECK(work.index() < tasks_.size());
    const TaskEntry& entry = tasks_[work.index()];
    std::size_t taken = 1;
    if (entry.id.same_task(work)) [[likely]] {
      taken = entry.task->complete(completions);
    }
    IBRELAY_CHECK(taken != 0 && taken <= completions.size());
    completions = completions.subspan(taken);
  } while (!completions.empty());
}

[[gnu::always_inline]] inline void Worker::post_held() {
  WorkerContext::HeldRing* const first = context_.held.data();
  WorkerContext::HeldRing* left = context_.held_end;
  if (left == first) return;
  context_.held_end = first;
  do {
    --left;
    left->ring->post_held(left->last_flags);
    context_.counters.send_posts.add(1);
  } while (left != first);
}

[[gnu::noinline]] void Worker::flush_tasks() {
  for (Task* task :
       std::span(context_.unflushed).first(std::exchange(context_.unflushed_count, 0))) {
    task->unflushed_ = false;
    task->flush();
  }
  context_.scratch.reclaim();
  context_.knows_time = false;
}

/// Polls every completion that the CQ holds, so that none outlives its task.
void Worker::sweep(const Cq& cq) {
  for (std::size_t seen = 0; seen < cq.capacity;) {
    const std::size_t count = poll(Polled(cq));
    if (count == 0) break;
    seen += count;
  }
}

[[gnu::noinline]] os::TimePoint Worker::spin_or_sleep(const os::Clock& clock) {
  if (!spin_) return os::at_once;
  if (*spin_ != os::Duration::zero()) {
    const os::TimePoint now = clock.now();
    idle_since_ = std::min(idle_since_, now);
    if (now - idle_since_ < *spin_) return os::at_once;
  }

  // A notification covers only later arrivals, so look once more after arming.
  const bool armed = arm();
  if (poll_active() || poll_quiet(cqs_.size()) || !commands_.empty()) {
    idle_since_ = os::never;
    return os::at_once;
  }
  asleep_ = is_unusual_turn_ = true;
  context_.counters.sleeps.add(1);
  return armed ? os::never : clock.now() + std::chrono::milliseconds(1);
}

/// Clears old wake-ups and asks for new ones. Returns whether every CQ agreed.
/// A wake-up that it misses stays readable, and so only cuts the next sleep short.
bool Worker::arm() {
  for (const int descriptor : sleep_set_.ready()) {
    if (descriptor == commands_.fd()) commands_.clear_wakeup();
    for (Polled& polled : cqs_) {
      if (polled.cq->channel->fd == descriptor && take_notification(*polled.cq)) {
        polled.armed = false;
      }
    }
  }
  bool all_armed = true;
  for (Polled& polled : cqs_) {
    polled.armed = polled.armed || request_notification(*polled.cq);
    all_armed &= polled.armed;
  }
  return all_armed;
}

/// Runs one command a turn, so that a storm of them cannot stall traffic.
[[gnu::noinline]] bool Worker::run_command() {
  const std::optional<Command> command = commands_.receive();
  std::visit([this](const auto& each) { execute(each); }, *command);
  // A probe does not count as work, so that an idle worker goes back to sleep at once.
  const auto* order = std::get_if<Order>(&*command);
  return order == nullptr || order->step != Step::probe || !commands_.empty();
}

void Worker::execute(const Order& order) {
  Task& task = *order.task;
  IBRELAY_ASSERT((task.context_ == nullptr) == (order.step == Step::start));
  if (order.step == Step::start) add_task(task);
  if (order.step == Step::drain || order.step == Step::release) task.set_rate_class(nullptr);
  if (order.step == Step::release) task.stop_posting();
  task.on_step(order.step);
  flush_after_command(task);
  if (order.step == Step::release) {
    for (const Cq* cq : task.cqs_) sweep(*cq);
    remove_task(task);
  }
  if (order.step == Step::start || order.step == Step::release) task.report(Done{order.step});
}

void Worker::execute(const Invoke& command) {
  if (command.polls_first) {
    for (const Cq* cq : command.task->cqs_) sweep(*cq);
  }
  command.operation();
  flush_after_command(*command.task);
}

void Worker::execute(const LeaseCommand& command) {
  command.task->on_lease(command);
  flush_after_command(*command.task);
}

void Worker::execute(const SetRateClass& command) {
  command.task->set_rate_class(command.rate_class);
  is_unusual_turn_ |= command.task->is_paced_;
  flush_after_command(*command.task);
}

void Worker::flush_after_command(Task& task) {
  IBRELAY_ASSERT(tasks_[task.id_.index()].task == &task);
  task.flush();
  context_.knows_time = false;
}

void Worker::execute(const AddCq& command) {
  cqs_.emplace_back(*command.cq);
  ++quiet_;
  verbs_cqs_ += command.cq->path == DataPath::verbs;
}

void Worker::execute(const SweepCq& command) {
  sweep(*command.cq);
  context_.responses.send(command);
}

void Worker::execute(const DropCq& command) {
  const auto position = std::ranges::find(cqs_, command.cq, &Polled::cq);
  IBRELAY_ASSERT(position != cqs_.end());
  if (static_cast<std::size_t>(position - cqs_.begin()) >= first_quiet()) --quiet_;
  cqs_.erase(position);
  verbs_cqs_ -= command.cq->path == DataPath::verbs;
  sleep_set_.remove(command.cq->channel->fd);
  context_.responses.send(command);
}

void Worker::execute(const StopSpinning& /*command*/) { spin_ = os::Duration::zero(); }

void Worker::add_task(Task& task) {
  if (free_indexes_.empty()) {
    free_indexes_.push_back(static_cast<std::uint32_t>(tasks_.size()));
    tasks_.push_back({WorkId::first_of_task(free_indexes_.back())});
  }
  TaskEntry& entry = tasks_[free_indexes_.back()];
  free_indexes_.pop_back();
  entry.task = &task;
  task.attach(context_, entry.id);
  task.set_attached(true);
}

void Worker::remove_task(Task& task) {
  IBRELAY_ASSERT(tasks_[task.id_.index()].task == &task && !task.unflushed_);
  task.set_attached(false);
  tasks_[task.id_.index()] = {task.id_.next_generation()};
  free_indexes_.push_back(task.id_.index());
}

}  // namespace ibrelay::worker
