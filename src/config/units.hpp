#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"

// Numbers with and without units. Letter case matters only where it tells bytes from bits.
namespace ibrelay::config {

/// Reads "4096", "4_096" or "0x1000".
std::optional<std::uint64_t> parse_number(std::string_view text);
/// Reads "65536", "64k", "64 KiB" or "1.5GB". Every multiple is a power of 1024.
std::optional<std::uint64_t> parse_size(std::string_view text);
/// Reads "500MiB", "10Gbit" or "2.5 Gb/s", and gives bytes a second. Multiples of bits are powers
/// of 1000. Throws BadValue for a unit such as "G" or "Mb", which could be bytes or bits.
std::optional<std::uint64_t> parse_bandwidth(std::string_view text);
/// Reads "60us", "1.5 s" or "2m". Only zero needs no unit.
std::optional<Duration> parse_duration(std::string_view text);

/// Writes a size exactly, in the largest unit that divides it: "64KiB".
std::string format_size(std::uint64_t bytes);
/// Writes bytes a second exactly, in bytes or in bits, whichever is rounder: "10Gbit".
std::string format_bandwidth(std::uint64_t bytes);
/// Writes a duration exactly, in the largest unit that divides it: "200us".
std::string format_duration(Duration duration);

}  // namespace ibrelay::config
