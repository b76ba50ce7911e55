#include "base/os/loop.hpp"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "ibrelay/error.hpp"

namespace ibrelay::os {

void sleep_until(TimePoint due, int descriptor, int other_descriptor) {
  if (due == at_once) return;
  std::array<pollfd, 2> watched{{{descriptor, POLLIN}, {other_descriptor, POLLIN}}};
  const Duration wait = std::max(due - SteadyClock().now(), Duration::zero());
  const timespec timeout{wait / std::chrono::seconds(1), (wait % std::chrono::seconds(1)).count()};
  ppoll(watched.data(), watched.size(), due == never ? nullptr : &timeout, nullptr);
}

Thread::Thread(Loop& loop, const std::string& name, std::optional<unsigned> cpu) {
  constexpr std::size_t max_name_length = 15;
  if (const Poller* set = loop.wake_set()) set->add(stop_.fd());
  try {
    thread_ = std::thread([this, &loop] {
      run(loop);
      ended_ = true;
    });
  } catch (const std::system_error& error) {
    throw Error("pthread_create", error.code().value(), "raise the limit on tasks (ulimit -u)");
  }
  pthread_setname_np(thread_.native_handle(), name.substr(0, max_name_length).c_str());
  if (cpu) {
    cpu_set_t only{};
    CPU_SET(*cpu, &only);
    // The CPU was allowed at start. If it no longer is, the call fails and the thread runs
    // unpinned.
    pthread_setaffinity_np(thread_.native_handle(), sizeof(only), &only);
  }
}

Thread::~Thread() {
  stopping_ = true;
  stop_.ring();
  thread_.join();
}

bool Thread::stop_within(Duration limit) {
  stopping_ = true;
  stop_.ring();
  const TimePoint deadline = SteadyClock().now() + limit;
  while (!ended_ && SteadyClock().now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return ended_;
}

void Thread::unpin() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  pthread_setaffinity_np(thread_.native_handle(), sizeof(allowed), &allowed);
}

void Thread::run(Loop& loop) const {
  const SteadyClock clock;
  Poller* const set = loop.wake_set();
  while (!stopping_.load(std::memory_order_relaxed)) {
    const TimePoint due = loop.turn(clock);
    if (due == at_once) continue;
    if (due == never && set != nullptr) {
      set->wait();
    } else {
      sleep_until(due, loop.wake_fd(), stop_.fd());
    }
  }
}

}  // namespace ibrelay::os
