#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <memory>
#include "ibrelay/descriptor.hpp"

namespace ibrelay::os {

using ibrelay::Descriptor;

/// An eventfd, which any thread can make readable to wake another.
class Wakeup {
 public:
  Wakeup();

  void ring() const noexcept;
  void clear() const noexcept;
  [[nodiscard]] int fd() const noexcept { return event_.get(); }

 private:
  Descriptor event_;
};

/// An epoll set. Its own descriptor is readable while any descriptor in the set is ready.
class Poller {
 public:
  Poller();

  void add(int descriptor) const;
  /// Adds a descriptor that is ready when it is writable, as a socket is once its connect finishes.
  void add_for_writing(int descriptor) const;
  void remove(int descriptor) const noexcept;
  /// Sleeps until one of the descriptors is readable.
  void wait() { ready_count_ = fetch(-1); }
  /// Returns up to 64 ready descriptors, without waiting. The first call after wait() returns those
  /// that wait() found.
  std::span<const int> ready();
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

 private:
  static constexpr int max_ready = 64;

  void add(int descriptor, std::uint32_t events) const;
  std::size_t fetch(int timeout_ms);

  Descriptor epoll_;
  std::array<int, max_ready> ready_{};
  std::size_t ready_count_ = 0;
};

/// A socket that several threads use, and that closes when the last has let go of it.
using SharedSocket = std::shared_ptr<const Descriptor>;

}  // namespace ibrelay::os
