#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstddef>

#include "ibrelay/error.hpp"

namespace ibrelay::os {

/// Returns a value filled with random bytes from the kernel. Throws Error.
template <typename Value>
Value random_value() {
  Value value{};
  if (getrandom(&value, sizeof(value), 0) != static_cast<ssize_t>(sizeof(value))) {
    throw Error("getrandom", errno);
  }
  return value;
}

}  // namespace ibrelay::os
