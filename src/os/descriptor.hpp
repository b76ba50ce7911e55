#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace ibrelay::os {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of `call`, and throws Error if that is negative.
  Descriptor(int descriptor, std::string_view call);
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return descriptor_; }

 private:
  int descriptor_ = -1;
};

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
  void remove(int descriptor) const noexcept;
  /// Some of those that are readable now. It does not wait.
  std::span<const int> ready();
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

 private:
  static constexpr int most_ready = 64;

  Descriptor epoll_;
  std::array<int, most_ready> ready_{};
};

}  // namespace ibrelay::os
