#pragma once

#include <cstdint>

// A slow receiver is waited for without limit, and a vanished one for about eight seconds.
namespace ibrelay::detail {

constexpr std::uint8_t unlimited_rnr_retries = 7;
constexpr std::uint8_t transport_retries = 6;
constexpr std::uint8_t ack_timeout = 18;

}  // namespace ibrelay::detail
