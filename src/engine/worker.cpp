#include "engine/worker.hpp"

#include <algorithm>

namespace ibrelay::engine {
namespace {

/// A queue that comes up empty this many times running joins the rotation.
constexpr std::uint32_t empty_polls_until_quiet = 256;
/// While there is other work, one quiet queue is polled in this many turns.
constexpr std::uint32_t busy_turns_per_quiet_poll = 8;

/// An armed queue notifies once, so reading until its channel is empty would waste a system call.
bool take_notification(const Queue& queue) {
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(queue.channel.get(), &cq, &unused) != 0) return false;
  ibv_ack_cq_events(cq, 1);
  return true;
}

}  // namespace

Worker::Worker(std::optional<os::Duration> spin) : spin_(spin) { sleep_set_.add(commands_.fd()); }

void Worker::send(Command command) { commands_.send(command); }

os::TimePoint Worker::turn(const os::Clock& clock) {
  bool worked = poll_active();
  if (!commands_.empty()) [[unlikely]] {
    worked |= obey();
  }
  if (asleep_) [[unlikely]] {
    asleep_ = false;
    worked |= poll_quiet(queues_.size());
  } else if (active_ != queues_.size() && (!worked || ++turns_ % busy_turns_per_quiet_poll == 0)) {
    worked |= poll_quiet(1);
  }
  if (!worked) return rest(clock);
  idle_since_ = os::never;
  return os::at_once;
}

[[gnu::always_inline]] inline bool Worker::poll_active() {
  bool worked = false;
  for (std::size_t index = 0; index < active_; ++index) {
    Polled& polled = queues_[index];
    if (poll(polled.cq) != 0) [[likely]] {
      polled.empty_polls = 0;
      worked = true;
    } else if (++polled.empty_polls == empty_polls_until_quiet) [[unlikely]] {
      std::swap(polled, queues_[--active_]);
      --index;  // Its place now holds one that has not been polled yet.
    }
  }
  return worked;
}

bool Worker::poll_quiet(std::size_t count) {
  // A full round starts at the first, so that promotions cannot make it miss one.
  if (count > 1) next_quiet_ = active_;
  bool worked = false;
  for (count = std::min(count, queues_.size() - active_); count != 0; --count, ++next_quiet_) {
    if (next_quiet_ < active_ || next_quiet_ >= queues_.size()) next_quiet_ = active_;
    Polled& polled = queues_[next_quiet_];
    if (poll(polled.cq) == 0) continue;
    polled.empty_polls = 0;
    std::swap(polled, queues_[active_++]);
    worked = true;
  }
  return worked;
}

/// A queue that cannot be polled also raises a device event, on which control ends its users.
[[gnu::always_inline]] inline std::size_t Worker::poll(ibv_cq* cq) {
  const int result = ibv_poll_cq(cq, batch_size, completions_.data());
  if (result <= 0) return 0;
  const auto count = static_cast<std::size_t>(result);
  dispatch({completions_.data(), count});
  return count;
}

[[gnu::always_inline]] inline void Worker::dispatch(std::span<const ibv_wc> completions) {
  bench_.counters.completions.add(completions.size());
  do {
    const WorkId work(completions.front().wr_id);
    const Seat& seat = seats_[work.index()];
    std::size_t taken = 1;
    if (seat.id.same_task(work)) [[likely]] {
      taken = seat.task->complete(completions);
    }
    completions = completions.subspan(taken);
  } while (!completions.empty());
  if (bench_.unflushed_count != 0) flush_tasks();
}

[[gnu::noinline]] void Worker::flush_tasks() {
  for (Task* task : std::span(bench_.unflushed).first(std::exchange(bench_.unflushed_count, 0))) {
    task->unflushed_ = false;
    task->flush();
  }
  bench_.batch_sends_used = 0;
}

/// Afterwards, every completion that was in the queue has been seen.
void Worker::sweep(const Queue& queue) {
  for (std::size_t seen = 0; seen < queue.capacity;) {
    const std::size_t count = poll(queue.cq.get());
    if (count == 0) break;
    seen += count;
  }
}

[[gnu::noinline]] os::TimePoint Worker::rest(const os::Clock& clock) {
  if (!spin_) return os::at_once;
  if (*spin_ != os::Duration::zero()) {
    const os::TimePoint now = clock.now();
    idle_since_ = std::min(idle_since_, now);
    if (now - idle_since_ < *spin_) return os::at_once;
  }

  // A notification covers only later arrivals, so look once more after arming.
  const bool armed = arm();
  if (poll_active() || poll_quiet(queues_.size()) || !commands_.empty()) {
    idle_since_ = os::never;
    return os::at_once;
  }
  asleep_ = true;
  bench_.counters.sleeps.add(1);
  return armed ? os::never : clock.now() + std::chrono::milliseconds(1);
}

/// Clears old wake-ups and asks for new ones. Returns whether every queue agreed.
/// A wake-up that it misses stays readable, and so only cuts the next sleep short.
bool Worker::arm() {
  for (const int descriptor : sleep_set_.ready()) {
    if (descriptor == commands_.fd()) commands_.clear_wakeup();
    for (Polled& polled : queues_) {
      if (polled.queue->channel->fd == descriptor && take_notification(*polled.queue)) {
        polled.armed = false;
      }
    }
  }
  bool all_armed = true;
  for (Polled& polled : queues_) {
    polled.armed = polled.armed || ibv_req_notify_cq(polled.cq, 0) == 0;
    all_armed &= polled.armed;
  }
  return all_armed;
}

/// One command a turn, so that a storm of them cannot stall traffic.
[[gnu::noinline]] bool Worker::obey() {
  const std::optional<Command> command = commands_.receive();
  std::visit([this](const auto& each) { carry_out(each); }, *command);
  // After a probe there is nothing to spin for.
  const auto* order = std::get_if<Order>(&*command);
  return order == nullptr || order->step != Step::probe || !commands_.empty();
}

void Worker::carry_out(const Order& order) {
  Task& task = *order.task;
  const auto sweep_its_queues = [&] {
    for (const Queue* queue : task.queues_) sweep(*queue);
  };
  if (order.step == Step::start) seat(task);
  if (order.step == Step::leg_ended) sweep_its_queues();
  task.take(order.step, order.side);
  task.flush();
  if (order.step == Step::release) {
    sweep_its_queues();
    unseat(task);
  }
  if (order.step == Step::start || order.step == Step::leg_ending || order.step == Step::release) {
    task.report(Done{order.step});
  }
}

void Worker::carry_out(const AddQueue& command) {
  queues_.push_back({command.queue->cq.get(), command.queue});
}

void Worker::carry_out(const SweepQueue& command) {
  sweep(*command.queue);
  bench_.responses.send(command);
}

void Worker::carry_out(const DropQueue& command) {
  const auto position = std::ranges::find(queues_, command.queue, &Polled::queue);
  if (static_cast<std::size_t>(position - queues_.begin()) < active_) --active_;
  queues_.erase(position);
  sleep_set_.remove(command.queue->channel->fd);
  bench_.responses.send(command);
}

void Worker::carry_out(const StopSpinning& /*command*/) { spin_ = os::Duration::zero(); }

void Worker::seat(Task& task) {
  if (free_seats_.empty()) {
    free_seats_.push_back(static_cast<std::uint32_t>(seats_.size()));
    seats_.push_back({WorkId::first_of_task(free_seats_.back())});
  }
  Seat& free_seat = seats_[free_seats_.back()];
  free_seats_.pop_back();
  free_seat.task = &task;
  task.id_ = free_seat.id;
  task.bench_ = &bench_;
}

void Worker::unseat(const Task& task) {
  seats_[task.id_.index()] = {task.id_.next_generation()};
  free_seats_.push_back(task.id_.index());
}

}  // namespace ibrelay::engine
