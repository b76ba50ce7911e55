#include "config/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

#include "config/problems.hpp"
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

constexpr std::array<Unit, 5> bit_units{{
    {1'000'000'000'000, {"Tbit", "Tbits"}},
    {1'000'000'000, {"Gbit", "Gbits"}},
    {1'000'000, {"Mbit", "Mbits"}},
    {1'000, {"kbit", "kbits"}},
    {1, {"bit", "bits"}},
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

/// A number and its unit, as they were written.
struct Quantity {
  explicit Quantity(std::string_view text)
      : number(text.substr(0, text.find_first_not_of("+0123456789._"))),
        unit(trim(text.substr(number.size()))) {}

  std::string_view number;
  std::string_view unit;
};

const Unit* find_unit(std::string_view written, std::span<const Unit> units) {
  const auto matches = [lower = lower_case(written)](std::string_view name) {
    return !name.empty() && lower_case(name) == lower;
  };
  for (const Unit& unit : units) {
    if (std::ranges::any_of(unit.names, matches)) return &unit;
  }
  return nullptr;
}

std::optional<std::uint64_t> amount_of(const Quantity& quantity, std::span<const Unit> units) {
  const Unit* unit = find_unit(quantity.unit, units);
  return unit != nullptr ? parse_scaled(quantity.number, unit->scale) : std::nullopt;
}

/// Whether a unit such as "Mb" has a small b by choice. In "mb", the letter case says nothing.
bool has_symbol_of_bits(std::string_view unit) {
  return unit.ends_with('b') && unit != lower_case(unit);
}

/// Removes "/s" or the like from the end of a unit, and returns whether it was there.
bool remove_per_second(std::string_view& unit) {
  for (const std::string_view ending : {"/s", "/sec", "ps"}) {
    if (!unit.ends_with(ending)) continue;
    unit.remove_suffix(ending.size());
    return true;
  }
  return false;
}

const Unit& largest_divisor_of(std::uint64_t value, std::span<const Unit> units) {
  return *std::ranges::find_if(units, [&](const Unit& each) { return value % each.scale == 0; });
}

std::string format_with_unit(std::uint64_t value, std::span<const Unit> units) {
  if (value == 0) return "0";
  const Unit& unit = largest_divisor_of(value, units);
  return fmt::format("{}{}", value / unit.scale, unit.names.front());
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) return parse_digits(text.substr(2), 16);
  return parse_scaled(text, 1);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  if (const auto bytes = parse_number(text)) return bytes;
  return amount_of(Quantity(text), size_units);
}

std::optional<std::uint64_t> parse_bandwidth(std::string_view text) {
  if (const auto plain = parse_number(text)) return plain;
  Quantity quantity(text);
  const bool is_per_second = remove_per_second(quantity.unit);
  if (const auto bits = amount_of(quantity, bit_units)) return *bits / 8;
  const std::optional<std::uint64_t> bytes = amount_of(quantity, size_units);
  if (!bytes) return std::nullopt;

  const std::string_view unit = quantity.unit;
  const bool names_bytes = unit.ends_with('B') || lower_case(unit).starts_with("byte");
  const bool is_binary = lower_case(unit).find('i') != std::string::npos;
  if (names_bytes || (is_binary && !has_symbol_of_bits(unit))) return bytes;
  const Unit& of_bytes = *find_unit(unit, size_units);
  const Unit& of_bits = bit_units.at(static_cast<std::size_t>(&of_bytes - size_units.data()));
  // "Gb/s" always means bits, and is how status and ibstat show a rate.
  constexpr std::array<std::string_view, 6> bit_symbols{"b", "kb", "Kb", "Mb", "Gb", "Tb"};
  if (is_per_second && std::ranges::count(bit_symbols, unit) != 0) {
    return parse_scaled(quantity.number, of_bits.scale).value_or(0) / 8;
  }
  throw BadValue(
      fmt::format("{0} could be bytes or bits; write {1}{2} for bytes, or {1}{3} for bits",
                  quote(text), quantity.number, of_bytes.names.front(), of_bits.names.front()));
}

std::optional<Duration> parse_duration(std::string_view text) {
  if (text == "0") return Duration::zero();
  const auto count = amount_of(Quantity(text), time_units);
  if (!count || *count > static_cast<std::uint64_t>(Duration::max().count())) return std::nullopt;
  return Duration(*count);
}

std::string format_size(std::uint64_t bytes) { return format_with_unit(bytes, size_units); }

std::string format_bandwidth(std::uint64_t bytes) {
  const std::uint64_t bits = 8 * bytes;
  const bool is_rounder_in_bits = bits / largest_divisor_of(bits, bit_units).scale <
                                  bytes / largest_divisor_of(bytes, size_units).scale;
  return is_rounder_in_bits ? format_with_unit(bits, bit_units) : format_size(bytes);
}

std::string format_duration(Duration duration) {
  return format_with_unit(static_cast<std::uint64_t>(duration.count()), time_units);
}

}  // namespace ibrelay::config
