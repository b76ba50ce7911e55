#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include <optional>
#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"
#include "base/os/interfaces.hpp"

namespace ibrelay::host {

/// Marks this thread's verbs and rdma_cm calls as the library's own for as long as it exists. The
/// interposed functions pass such calls straight to the real ones.
class InternalCall {
 public:
  InternalCall() : was_internal_(std::exchange(is_internal, true)) {}
  InternalCall(const InternalCall&) = delete;
  InternalCall& operator=(const InternalCall&) = delete;
  ~InternalCall() { is_internal = was_internal_; }

  static bool is_active() { return is_internal; }

 private:
  static inline thread_local bool is_internal = false;
  bool was_internal_;
};

/// The qp_context of the library's own QPs, whose events a program must not see.
inline void* internal_qp_context() {
  static char marker;
  return &marker;
}

/// The library's clock, sleep, output and network interfaces, which tests replace.
struct Environment {
  const os::Clock& clock;
  /// Sleeps briefly, while a call waits for the library's thread.
  std::function<void()> pause;
  /// Tells the user of a failure, in one line.
  std::function<void(const std::string&)> warn;
  std::function<std::vector<os::InterfaceAddress>()> interface_addresses = os::interface_addresses;
};

/// The state that all parts of the library share. Its lock guards everything but posting and
/// polling. Take it before a CQ's lock. Never take it while opening or querying a device, since
/// librdmacm may hold its own lock then.
class Runtime {
 public:
  struct Guard {
    explicit Guard(std::unique_lock<std::mutex> held) : lock(std::move(held)) {}

    InternalCall internal;
    std::unique_lock<std::mutex> lock;
  };

  explicit Runtime(Environment environment) : environment_(std::move(environment)) {}

  Guard lock() { return Guard(std::unique_lock(mutex_)); }
  /// Fills in `guard` if the lock is free, and returns whether it was.
  bool try_lock(std::optional<Guard>& guard) {
    if (std::unique_lock held(mutex_, std::try_to_lock); held) guard.emplace(std::move(held));
    return guard.has_value();
  }
  /// Waits until `done()`, and releases the lock between tries. A wait for a relay's answer needs
  /// no timeout, since a link that goes silent is closed.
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
  [[nodiscard]] auto interface_addresses() const { return environment_.interface_addresses(); }
  /// A new id for a QP or a companion in messages to the relays.
  std::uint32_t new_id() { return ++last_id_; }

  void print(const std::string& text) const { environment_.warn(text); }
  /// Prints each distinct warning once, and at most 64 in all, since a program may retry for ever.
  /// The caller need not hold the lock.
  void warn(const std::string& text) {
    constexpr std::size_t max_warnings = 64;
    const std::scoped_lock lock(warnings_mutex_);
    if (warnings_.size() < max_warnings && warnings_.insert(text).second) print(text);
  }
  /// Warns that the tunnel does not support `what`. Sets errno to EOPNOTSUPP, and returns that.
  int fail_unsupported(const std::string& what) {
    warn(what + " cannot be used through a tunnel");
    return errno = EOPNOTSUPP;
  }

  /// A companion has descriptors to push. The caller need not hold the lock.
  void wake_for_companions() {
    if (!has_busy_companions.exchange(true)) wakeup.ring();
  }

  /// Wakes the library's thread.
  os::Wakeup wakeup;
  std::atomic<bool> has_busy_companions = false;

 private:
  Environment environment_;
  std::mutex mutex_;
  std::uint32_t last_id_ = 0;
  std::mutex warnings_mutex_;
  std::set<std::string> warnings_;
};

}  // namespace ibrelay::host
