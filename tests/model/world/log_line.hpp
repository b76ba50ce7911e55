#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ibrelay::model {

/// One line of the relay's text log, read as an operator would read it.
struct LogLine {
  explicit LogLine(std::string_view line);

  /// Empty, or zero, if the line has no such field.
  [[nodiscard]] std::string field(std::string_view name) const;
  [[nodiscard]] std::uint64_t number(std::string_view name) const;
  [[nodiscard]] bool is_close() const { return message.starts_with("connection closed"); }
  [[nodiscard]] bool is_abnormal_close() const { return message == "connection closed abnormally"; }

  std::string text;
  std::string message;
};

}  // namespace ibrelay::model
