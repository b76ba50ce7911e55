#pragma once

#include <initializer_list>
#include <optional>

#include "base/os/descriptor.hpp"

namespace ibrelay::os {

/// Blocks the given signals, and delivers them through a signalfd. Create it before any thread, so
/// that all threads inherit the signal mask.
class Signals {
 public:
  Signals(std::initializer_list<int> wanted);

  [[nodiscard]] std::optional<int> next() const;
  [[nodiscard]] int fd() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

}  // namespace ibrelay::os
