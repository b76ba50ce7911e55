#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ibrelay/address.hpp"
#include "traffic.hpp"

namespace lab {

/// `usage` explains each.
struct Options {
  bool is_client = false;
  ibrelay::Address address;
  ibrelay::Address source;
  Plan plan;
  std::uint32_t connections = 0;
  std::uint32_t concurrency = endless;
  std::uint32_t depth = 16;
  std::uint32_t buffer_size = 0;
  std::uint32_t stall = 0;
  std::uint32_t repost_delay_ms = 0;
  std::uint32_t rnr_timer = 14;
  bool wait = false;
  bool hold = false;
  bool reject = false;
  bool drop = false;
};

extern const std::string_view usage;

/// Throws std::invalid_argument.
Options parse_options(std::span<char* const> arguments);

}  // namespace lab
