#pragma once

#include <cerrno>
#include <new>
#include <optional>

#include "ibrelay/error.hpp"

namespace ibrelay::control {

/// Runs `allocate`, and returns why it failed if it did. A lack of memory or of a device's
/// resources must cost one connection, and not the relay.
std::optional<Error> error_from(auto allocate) {
  try {
    allocate();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error("malloc", ENOMEM, "lower memory_limit");
  }
}

}  // namespace ibrelay::control
