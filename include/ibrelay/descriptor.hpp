#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "ibrelay/error.hpp"

namespace ibrelay {

/// The move-only owner of a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of `call`, which is negative with errno set if it failed.
  Descriptor(int descriptor, std::string_view call) : descriptor_(descriptor) {
    if (descriptor < 0) throw Error(call, errno);
  }
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] int get() const noexcept { return descriptor_; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

}  // namespace ibrelay
