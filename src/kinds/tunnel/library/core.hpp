#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"

namespace ibrelay::host {

/// While one exists, this thread's verbs and rdma_cm calls are the library's own, and the
/// interposers pass them straight on.
class Inside {
 public:
  Inside() : was_inside_(std::exchange(is_inside, true)) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { is_inside = was_inside_; }

  static bool now() { return is_inside; }

 private:
  static inline thread_local bool is_inside = false;
  bool was_inside_;
};

/// The qp_context of the library's own QPs, whose events a program must not see.
inline void* own_qp_context() {
  static char mark;
  return &mark;
}

/// What the library is given of the world.
struct Environment {
  const os::Clock& clock;
  /// Lets a moment pass, for a call that waits for the library's own thread.
  std::function<void()> pause;
  /// Tells the user of a failure, in one line.
  std::function<void(const std::string&)> complain;
};

/// What all parts of the library share. Its lock guards all but posting and polling. Take it before
/// a CQ's lock, and never where librdmacm may hold its own: in opening or querying a device.
class Core {
 public:
  struct Guard {
    Inside inside;
    std::unique_lock<std::mutex> lock;
  };

  explicit Core(Environment environment) : environment_(std::move(environment)) {}

  Guard enter() { return {{}, std::unique_lock(mutex_)}; }
  /// Lets go of the lock between tries. A link that goes silent ends, so no wait on one is endless.
  template <typename Done>
  void wait_until(Guard& guard, Done done) const {
    while (!done()) {
      guard.lock.unlock();
      pause();
      guard.lock.lock();
    }
  }
  void pause() const { environment_.pause(); }
  [[nodiscard]] os::TimePoint now() const { return environment_.clock.now(); }
  /// Names one use of one QP to the relays.
  std::uint32_t new_id() { return ++last_id_; }

  /// Says each thing once, and only so many, since a program may try for ever. Needs no lock.
  void complain(const std::string& text) {
    constexpr std::size_t most_complaints = 64;
    const std::scoped_lock lock(complaints_mutex_);
    if (complaints_.size() < most_complaints && complaints_.insert(text).second) {
      environment_.complain(text);
    }
  }
  /// Complains, and returns the errno value for a call that the tunnel cannot carry.
  int refuse(const std::string& what) {
    complain(what + " cannot be used through a tunnel");
    return errno = EOPNOTSUPP;
  }

  /// Brings about a turn of the library's thread.
  os::Wakeup wakeup;

 private:
  Environment environment_;
  std::mutex mutex_;
  std::uint32_t last_id_ = 0;
  std::mutex complaints_mutex_;
  std::set<std::string> complaints_;
};

}  // namespace ibrelay::host
