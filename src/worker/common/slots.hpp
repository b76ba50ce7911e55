#pragma once

#include <cstddef>
#include <cstdint>

#include "base/os/check.hpp"

namespace ibrelay::worker {

/// Equal buffers, side by side in one registered region.
struct Slots {
  std::byte* base = nullptr;
  std::uint32_t count = 0;
  std::uint32_t size = 0;
  std::uint32_t stride = 0;

  [[nodiscard]] std::byte* at(std::uint32_t slot) const {
    IBRELAY_CHECK(slot < count);
    return base + std::size_t{slot} * stride;
  }
  [[nodiscard]] std::uint64_t address(std::uint32_t slot) const {
    return reinterpret_cast<std::uintptr_t>(at(slot));
  }
};

}  // namespace ibrelay::worker
