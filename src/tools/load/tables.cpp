#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "config/units.hpp"
#include "tools/load/report.hpp"

namespace ibrelay::load {
namespace {

using Row = std::vector<std::string>;

/// Writes a figure with at least three significant digits, and never an exponent.
std::string figure(double value) {
  const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 2;
  return fmt::format("{:.{}f}", value, std::max(0, 2 - magnitude));
}

Row heading_of(const Sweep& sweep, Quantity quantity) {
  const bool is_latency = quantity == Quantity::latency;
  Row row{"size"};
  for (const Target& target : sweep.targets) {
    const std::string path(name_of(target.path));
    const Row columns =
        is_latency ? Row{path + " p50", "p99", "p99.9"} : Row{path + " msg/s", "Gb/s"};
    row.insert(row.end(), columns.begin(), columns.end());
  }
  if (sweep.targets.size() == 2) row.emplace_back(is_latency ? "added p50" : "relayed/direct");
  return row;
}

Row row_of(const std::vector<const Result*>& results) {
  const Result& first = *results.front();
  const Result& last = *results.back();
  const bool is_latency = first.quantity == Quantity::latency;
  Row row{config::format_size(first.size)};
  for (const Result* result : results) {
    if (is_latency) {
      for (const unsigned rank : {500U, 990U, 999U})
        row.push_back(figure(result->round_trip_us(rank)));
    } else {
      row.push_back(figure(result->messages_per_second()));
      row.push_back(figure(result->gigabits_per_second()));
    }
  }
  if (results.size() == 2) {
    row.push_back(
        is_latency
            ? fmt::format("{:+.2f}", last.round_trip_us(500) - first.round_trip_us(500))
            : fmt::format("{:.2f}", last.messages_per_second() / first.messages_per_second()));
  }
  return row;
}

std::string caption_of(const Sweep& sweep, Quantity quantity) {
  const std::string setting =
      fmt::format("{} connection{}{}", sweep.connections, sweep.connections == 1 ? "" : "s",
                  sweep.verify ? ", verified" : "");
  if (quantity == Quantity::latency) return fmt::format("Round trip in microseconds ({})", setting);
  return fmt::format("Throughput (direction {}, window {}, {})", name_of(sweep.direction),
                     sweep.resources.window, setting);
}

std::string align_rows(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      text += fmt::format("{:>{}}", row[column], widths[column] + 2);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string to_tables(const Sweep& sweep, const Report& report) {
  std::vector<std::string> tables;
  for (const Quantity quantity : sweep.quantities) {
    std::vector<Row> rows{heading_of(sweep, quantity)};
    for (const std::uint64_t size : sweep.sizes) {
      std::vector<const Result*> results;
      for (const Result& result : report.results) {
        if (result.quantity == quantity && result.size == size) results.push_back(&result);
      }
      if (!results.empty()) rows.push_back(row_of(results));
    }
    if (rows.size() > 1) tables.push_back(caption_of(sweep, quantity) + '\n' + align_rows(rows));
  }
  return fmt::format("{}", fmt::join(tables, "\n"));
}

}  // namespace ibrelay::load
