#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "worker/common/side.hpp"

namespace ibrelay::worker {

/// Pages, and their keys in one connection's protection domains.
struct RegisteredMemory {
  std::span<std::byte> bytes;
  PerSide<std::uint32_t> lkeys{};
  /// For staging: the server's key to these bytes, and to nothing else.
  std::uint32_t rkey = 0;
};

}  // namespace ibrelay::worker
