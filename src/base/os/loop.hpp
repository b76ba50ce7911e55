#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"

namespace ibrelay::os {

/// An event loop. Each iteration is called a turn.
class Loop {
 public:
  virtual ~Loop() = default;

  /// Does a bounded amount of work. Returns when the next turn is due: at_once, a time, or never.
  virtual TimePoint turn(const Clock& clock) = 0;
  /// Returns a descriptor that becomes readable if work arrives before the next turn is due.
  [[nodiscard]] virtual int wake_fd() const = 0;
  /// The epoll set behind wake_fd(), or null. A thread that sleeps in the set itself saves a
  /// system call on each wake-up.
  virtual Poller* wake_set() { return nullptr; }
};

/// Sleeps until `due`, or until either descriptor is readable.
void sleep_until(TimePoint due, int descriptor, int other_descriptor = -1);

/// A thread that runs a loop until this object is destroyed.
class Thread {
 public:
  Thread(Loop& loop, const std::string& name, std::optional<unsigned> cpu);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  /// Asks the thread to end, and returns whether it did in time. If it did not, the destructor will
  /// block until it does.
  [[nodiscard]] bool stop_within(Duration limit);
  /// Lets the thread run wherever the calling thread may.
  void unpin();

 private:
  void run(Loop& loop) const;

  std::atomic<bool> stopping_ = false;
  Wakeup stop_;
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

/// Starts a thread for a loop. A launcher that runs the loop in some other way, as tests do,
/// returns null.
using Launcher = std::function<std::unique_ptr<Thread>(Loop& loop, const std::string& name,
                                                       std::optional<unsigned> cpu)>;

inline std::unique_ptr<Thread> launch_thread(Loop& loop, const std::string& name,
                                             std::optional<unsigned> cpu) {
  return std::make_unique<Thread>(loop, name, cpu);
}

}  // namespace ibrelay::os
