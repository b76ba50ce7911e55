#pragma once

#include <string>
#include <vector>

namespace ibrelay::admin {

/// Text in columns. A column in which every cell is empty is left out.
class Table {
 public:
  /// A heading that starts with '>' is aligned to the right, with its column.
  explicit Table(std::vector<std::string> headings) : headings_(std::move(headings)) {}

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  /// Renders the table after a blank line, or returns "" if it has no rows.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<std::string> headings_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace ibrelay::admin
