#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "ibrelay/descriptor.hpp"

namespace ibrelay::os {

using ibrelay::Descriptor;

/// A descriptor that any thread can make readable.
class Wakeup {
 public:
  Wakeup();

  void ring() const noexcept;
  void clear() const noexcept;
  [[nodiscard]] int fd() const noexcept { return event_.get(); }

 private:
  Descriptor event_;
};

/// A set of descriptors, itself readable while any of them is.
class Poller {
 public:
  Poller();

  void add(int descriptor) const;
  /// Has the descriptor count as ready when it is writable, as a socket is once its connect ends.
  void add_for_writing(int descriptor) const;
  void remove(int descriptor) const noexcept;
  /// Sleeps until one of the descriptors is readable.
  void wait() { ready_count_ = ask(-1); }
  /// Up to 64 readable descriptors, without waiting. The first call after wait() returns those
  /// that wait() found.
  std::span<const int> ready();
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

 private:
  static constexpr int most_ready = 64;

  void add(int descriptor, std::uint32_t events) const;
  std::size_t ask(int timeout_ms);

  Descriptor epoll_;
  std::array<int, most_ready> ready_{};
  std::size_t ready_count_ = 0;
};

}  // namespace ibrelay::os
