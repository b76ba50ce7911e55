#include "admin/views/cells.hpp"

#include <fmt/format.h>

#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

namespace ibrelay::admin {
namespace {

std::string scaled(double value, double step, const std::array<const char*, 5>& units) {
  std::size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.{}f}{}", value, unit > 0 && value < 99.95 ? 1 : 0, units[unit]);
}

}  // namespace

std::string as_count(double count) { return scaled(count, 1000, {"", "k", "M", "G", "T"}); }
std::string as_size(double bytes) {
  return scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}
std::string as_bit_rate(double bytes_per_second) {
  return scaled(bytes_per_second * 8, 1000, {" b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s"});
}

std::string as_age(std::uint64_t seconds) {
  if (seconds < 60) return fmt::format("{}s", seconds);
  if (seconds < 3600) return fmt::format("{}m{:02}s", seconds / 60, seconds % 60);
  if (seconds < 86400) return fmt::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{}d{:02}h", seconds / 86400, seconds / 3600 % 24);
}

std::string as_time(double microseconds) {
  if (microseconds >= 999'500) return fmt::format("{:.1f} s", microseconds / 1e6);
  return scaled(microseconds, 1000, {" us", " ms"});
}

std::string cell(const Json& entry, const char* key) {
  const Json& value = entry.at(key);
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string slow_side_cell(const Json& entry) {
  std::string side = entry.value("slow_side", "unknown");
  if (side == "none") return "-";
  for (char& letter : side)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return side;
}

std::string as_tally(const Json& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts.items()) {
    if (count != 0) parts.push_back(name + ' ' + count.dump());
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace ibrelay::admin
