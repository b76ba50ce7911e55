#pragma once

#include <initializer_list>
#include <optional>

#include "base/os/descriptor.hpp"

namespace ibrelay::os {

/// Signals as a descriptor. Make it before any thread, so that they all inherit the mask.
class Signals {
 public:
  Signals(std::initializer_list<int> wanted);

  [[nodiscard]] std::optional<int> next() const;
  [[nodiscard]] int fd() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

}  // namespace ibrelay::os
