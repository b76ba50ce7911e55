#pragma once

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "ibrelay/error.hpp"

namespace ibrelay::detail {

/// The end of a blocking call that may sleep several times.
class Deadline {
 public:
  explicit Deadline(std::chrono::milliseconds timeout)
      : timeout_(std::max(timeout, std::chrono::milliseconds(0))) {}

  /// The time left, capped at an hour so that it fits any call that takes milliseconds as an int.
  [[nodiscard]] std::chrono::milliseconds remaining() const {
    using std::chrono::milliseconds;
    const auto spent = std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - start_);
    return std::clamp<milliseconds>(timeout_ - spent, milliseconds(0), std::chrono::hours(1));
  }

  [[nodiscard]] bool has_passed() const { return remaining().count() == 0; }

  /// Sleeps until the descriptor is readable. Returns false once the deadline has passed. It may
  /// return true with nothing to read.
  [[nodiscard]] bool sleep_on(int descriptor) const {
    const auto limit = static_cast<int>(remaining().count());
    if (limit == 0) return false;
    pollfd entry{.fd = descriptor, .events = POLLIN};
    if (poll(&entry, 1, limit) < 0 && errno != EINTR) throw Error("poll", errno);
    return true;
  }

 private:
  std::chrono::milliseconds timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ibrelay::detail
