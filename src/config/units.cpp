#include "config/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

#include "config/text.hpp"

namespace ibrelay::config {
namespace {

struct Unit {
  std::uint64_t scale;
  /// The unit's spellings. Output uses the first.
  std::array<std::string_view, 5> names;
};

constexpr std::array<Unit, 5> size_units{{
    {1ULL << 40, {"TiB", "t", "tb", "ti"}},
    {1ULL << 30, {"GiB", "g", "gb", "gi"}},
    {1ULL << 20, {"MiB", "m", "mb", "mi"}},
    {1ULL << 10, {"KiB", "k", "kb", "ki"}},
    {1, {"B", "byte", "bytes"}},
}};

constexpr std::array<Unit, 6> time_units{{
    {3'600'000'000'000, {"h", "hr", "hour", "hours"}},
    {60'000'000'000, {"m", "min", "mins", "minute", "minutes"}},
    {1'000'000'000, {"s", "sec", "secs", "second", "seconds"}},
    {1'000'000, {"ms", "msec"}},
    {1'000, {"us", "usec", "\u00b5s", "\u03bcs"}},
    {1, {"ns", "nsec"}},
}};

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
  if (text.starts_with('_') || text.ends_with('_')) return std::nullopt;
  std::string digits(text);
  std::erase(digits, '_');
  std::uint64_t value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// A decimal number, perhaps with a fraction, times `scale`.
std::optional<std::uint64_t> parse_scaled(std::string_view number, std::uint64_t scale) {
  if (number.starts_with('+')) number.remove_prefix(1);
  const std::size_t point = std::min(number.find('.'), number.size());
  const auto whole = parse_digits(number.substr(0, point), 10);
  if (!whole || *whole >= std::numeric_limits<std::uint64_t>::max() / scale) return std::nullopt;
  if (point == number.size()) return *whole * scale;

  const std::string_view decimals = number.substr(point + 1);
  const auto fraction = parse_digits(decimals, 10);
  // Reject a fraction of the smallest unit, since "1.000" means a thousand in much of the world.
  if (!fraction || (scale == 1 && decimals != "0")) return std::nullopt;
  const long double part = static_cast<long double>(*fraction) / std::pow(10.0L, decimals.size());
  return *whole * scale + static_cast<std::uint64_t>(std::llround(part * scale));
}

std::optional<std::uint64_t> parse_with_unit(std::string_view text, std::span<const Unit> units) {
  const std::size_t split = text.find_first_not_of("+0123456789._");
  if (split == std::string_view::npos) return std::nullopt;
  const std::string written = lower_case(trim(text.substr(split)));
  const auto matches = [&](std::string_view name) {
    return !name.empty() && lower_case(name) == written;
  };
  for (const Unit& unit : units) {
    if (std::ranges::any_of(unit.names, matches)) {
      return parse_scaled(text.substr(0, split), unit.scale);
    }
  }
  return std::nullopt;
}

std::string format_with_unit(std::uint64_t value, std::span<const Unit> units) {
  if (value == 0) return "0";
  const Unit& unit =
      *std::ranges::find_if(units, [&](const Unit& each) { return value % each.scale == 0; });
  return fmt::format("{}{}", value / unit.scale, unit.names.front());
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) return parse_digits(text.substr(2), 16);
  return parse_scaled(text, 1);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  if (const auto bytes = parse_number(text)) return bytes;
  return parse_with_unit(text, size_units);
}

std::optional<Duration> parse_duration(std::string_view text) {
  if (text == "0") return Duration::zero();
  const auto count = parse_with_unit(text, time_units);
  if (!count || *count > static_cast<std::uint64_t>(Duration::max().count())) return std::nullopt;
  return Duration(*count);
}

std::string format_size(std::uint64_t bytes) { return format_with_unit(bytes, size_units); }

std::string format_duration(Duration duration) {
  return format_with_unit(static_cast<std::uint64_t>(duration.count()), time_units);
}

}  // namespace ibrelay::config
