#include "admin/views/table.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ibrelay::admin {
namespace {

/// Replaces control characters, so that no name can move the cursor or forge a row.
std::string without_controls(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

/// Returns the text's width in terminal columns. fmt pads by that width, so it follows from the
/// padding that fmt adds.
std::size_t width_on_screen(const std::string& text) {
  return 2 * text.size() - fmt::formatted_size("{:{}}", text, text.size());
}

}  // namespace

std::string Table::text() const {
  if (rows_.empty()) return "";
  std::vector<std::string> lines(rows_.size() + 1);
  for (std::size_t column = 0; column < headings_.size(); ++column) {
    const bool to_right = headings_[column].starts_with('>');
    std::vector<std::string> cells{headings_[column].substr(to_right ? 1 : 0)};
    std::size_t width = 0;
    for (const auto& row : rows_) {
      width =
          std::max(width, width_on_screen(cells.emplace_back(without_controls(row.at(column)))));
    }
    if (width == 0) continue;
    width = std::max(width, cells.front().size());
    for (std::size_t line = 0; line < lines.size(); ++line) {
      lines[line] += to_right ? fmt::format("{:>{}}  ", cells[line], width)
                              : fmt::format("{:<{}}  ", cells[line], width);
    }
  }
  std::string text = "\n";
  for (const std::string& line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

}  // namespace ibrelay::admin
