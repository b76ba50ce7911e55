#include "config/problems.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/text.hpp"

namespace ibrelay::config {
namespace {

std::string problem_line(const Origin& origin, std::string_view text) {
  std::string line = origin.file;
  if (!line.empty()) line += origin.line > 0 ? fmt::format(":{}: ", origin.line) : ": ";
  if (!origin.key.empty()) line += quote_if_odd(origin.key) + ": ";
  return line.append(text);
}

}  // namespace

void Problems::add(const Origin& origin, std::string_view text) {
  ++count_;
  std::string line = problem_line(origin, text);
  if (seen_.contains(line)) return;
  if (entries_.size() == max_listed) {
    overflowed_ = true;
    return;
  }
  seen_.insert(line);
  const std::pair place(origin.file, origin.line);
  entries_.insert(std::ranges::upper_bound(entries_, place, {}, &Entry::place),
                  {place, std::move(line)});
}

void Problems::throw_if_any() const {
  if (entries_.empty()) return;
  std::string lines;
  for (const Entry& entry : entries_) lines += (lines.empty() ? "" : "\n") + entry.text;
  if (overflowed_) lines += fmt::format("\nthere are more problems than these {}", max_listed);
  throw Invalid(lines);
}

void refuse(const Origin& origin, std::string_view text) {
  throw Invalid(problem_line(origin, text));
}

}  // namespace ibrelay::config
