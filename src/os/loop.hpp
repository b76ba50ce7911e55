#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "os/clock.hpp"
#include "os/descriptor.hpp"

namespace ibrelay::os {

/// The work of one thread, cut into turns.
class Loop {
 public:
  virtual ~Loop() = default;

  /// Does a bounded amount of work. Returns when the next turn is due: at_once, a time, or never.
  virtual TimePoint turn(const Clock& clock) = 0;
  /// Readable when there is work before that time.
  [[nodiscard]] virtual int wake_fd() const = 0;
  /// The set behind wake_fd(), if a thread may sleep in it. That saves a system call on each
  /// wake-up.
  virtual Poller* wake_set() { return nullptr; }
};

/// Sleeps until `due`, or until either descriptor is readable.
void sleep_until(TimePoint due, int descriptor, int other_descriptor = -1);

/// Turns a loop until destroyed.
class Thread {
 public:
  Thread(Loop& loop, const std::string& name, std::optional<unsigned> cpu);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  /// Lets it run wherever the calling thread may.
  void unpin();

 private:
  void run(Loop& loop) const;

  std::atomic<bool> stopping_ = false;
  Wakeup stop_;
  std::thread thread_;
};

/// Arranges for a loop to be turned. One that does the turning itself returns null.
using Launcher = std::function<std::unique_ptr<Thread>(Loop& loop, const std::string& name,
                                                       std::optional<unsigned> cpu)>;

inline std::unique_ptr<Thread> launch_thread(Loop& loop, const std::string& name,
                                             std::optional<unsigned> cpu) {
  return std::make_unique<Thread>(loop, name, cpu);
}

}  // namespace ibrelay::os
