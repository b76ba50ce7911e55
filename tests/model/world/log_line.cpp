#include "world/log_line.hpp"

namespace ibrelay::model {

LogLine::LogLine(std::string_view line) : text(line.substr(0, line.find('\n'))) {
  const std::size_t start = text.find(": ") + 2;
  const std::size_t first_value = text.find('=', start);
  const std::size_t end =
      first_value == std::string::npos ? text.size() : text.rfind(' ', first_value);
  message = text.substr(start, end - start);
}

std::string LogLine::field(std::string_view name) const {
  const std::size_t found = text.find(' ' + std::string(name) + '=');
  if (found == std::string::npos) return {};
  std::size_t start = found + name.size() + 2;
  const char closer = text[start] == '"' ? text[start++] : ' ';
  return text.substr(start, text.find(closer, start) - start);
}

std::uint64_t LogLine::number(std::string_view name) const {
  const std::string digits = field(name);
  return digits.empty() ? 0 : std::stoull(digits);
}

}  // namespace ibrelay::model
