#include "tools/load/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/problems.hpp"
#include "config/text.hpp"
#include "config/units.hpp"
#include "config/values.hpp"

namespace ibrelay::load {
namespace {

constexpr std::size_t max_sizes = 100;
constexpr std::string_view erase_line = "\r\x1b[K";

std::uint64_t parse_one_size(std::string_view text) {
  const auto syntax = config::size_between(header_size, max_message_size);
  if (const auto size = syntax.parse(config::trim(text))) return *size;
  config::reject_value(config::trim(text), syntax.expected);
}

void add_sizes(std::string_view item, std::vector<std::uint64_t>& sizes) {
  const std::size_t dots = item.find("..");
  const std::uint64_t first = parse_one_size(item.substr(0, dots));
  const std::uint64_t last = dots == item.npos ? first : parse_one_size(item.substr(dots + 2));
  if (last < first) {
    throw config::BadValue(config::quote(item) + " runs backwards; put the smaller size first");
  }
  for (std::uint64_t size = first; size < last; size *= 2) sizes.push_back(size);
  sizes.push_back(last);
}

std::string title_of(const Result& step) {
  return fmt::format("{} at {}, {} ({})", name_of(step.quantity), config::format_size(step.size),
                     name_of(step.target.path), step.target.address.to_string());
}

/// Lists the measurements in order. The direct and relayed ones are interleaved, so that a drift in
/// the machine's speed affects both alike.
std::vector<Result> steps_of(const Sweep& sweep) {
  std::vector<Result> steps;
  for (const Quantity quantity : sweep.quantities) {
    for (const std::uint64_t size : sweep.sizes) {
      for (const Target& target : sweep.targets) steps.push_back({quantity, size, target});
    }
  }
  return steps;
}

std::string explain_failure(const Result& step, const std::exception& error) {
  const auto* failed_call = dynamic_cast<const Error*>(&error);
  const bool may_be_too_large =
      step.target.path == Path::relayed && failed_call != nullptr &&
      (failed_call->code() == EREMOTEIO || failed_call->code() == ECONNRESET);
  return fmt::format("{}: {}{}", title_of(step), error.what(),
                     may_be_too_large ? "; check the relay's max_message_size" : "");
}

}  // namespace

std::string_view name_of(Direction direction) {
  return std::array{"to-server", "to-client", "both"}[static_cast<std::size_t>(direction)];
}

std::string_view name_of(Quantity quantity) {
  return quantity == Quantity::throughput ? "throughput" : "latency";
}

std::string_view name_of(Path path) { return path == Path::direct ? "direct" : "relayed"; }

Trial Sweep::trial(Quantity quantity, std::uint64_t size, const Target& target) const {
  const bool ping_pong = quantity == Quantity::latency;
  return {.server = target.address,
          .plan = {.size = size,
                   .count = count.value_or(no_count),
                   .to_server = ping_pong || direction != Direction::to_client,
                   .to_client = ping_pong || direction != Direction::to_server,
                   .ping_pong = ping_pong,
                   .verify = verify},
          .resources = resources,
          .connections = connections,
          .duration = duration,
          .timeout = timeout};
}

std::uint64_t Sweep::memory() const {
  std::uint64_t most = 0;
  for (const Result& step : steps_of(*this)) {
    most = std::max(most, trial(step.quantity, step.size, step.target).memory());
  }
  return most;
}

double Result::seconds() const {
  return std::chrono::duration<double>(measurement.elapsed).count();
}

double Result::messages_per_second() const {
  return static_cast<double>(measurement.to_server + measurement.to_client) / seconds();
}

double Result::gigabits_per_second() const {
  return messages_per_second() * static_cast<double>(size) * 8 / 1e9;
}

double Result::round_trip_us(unsigned per_mille) const {
  return static_cast<double>(measurement.round_trips.quantile(per_mille).count()) / 1e3;
}

std::vector<std::uint64_t> parse_sizes(std::string_view text) {
  std::vector<std::uint64_t> sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t comma = std::min(text.find(',', start), text.size());
    add_sizes(text.substr(start, comma - start), sizes);
    start = comma + 1;
  }
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  if (sizes.size() > max_sizes) {
    throw config::BadValue(fmt::format("give at most {} sizes", max_sizes));
  }
  return sizes;
}

Report run_sweep(const Sweep& sweep, std::FILE* terminal) {
  Report report;
  std::vector<Result> steps = steps_of(sweep);
  for (Result& step : steps) {
    const auto show_progress = [&](double share) {
      if (terminal == nullptr) return;
      fmt::print(terminal, "{}[{}/{}] {}: {:.0f}%", erase_line, report.results.size() + 1,
                 steps.size(), title_of(step), share * 100);
    };
    try {
      step.measurement = measure(sweep.trial(step.quantity, step.size, step.target), show_progress);
    } catch (const std::runtime_error& error) {
      report.error = explain_failure(step, error);
      break;
    }
    report.results.push_back(std::move(step));
  }
  if (terminal != nullptr) fmt::print(terminal, "{}", erase_line);
  return report;
}

}  // namespace ibrelay::load
