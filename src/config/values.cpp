#include "config/values.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/text.hpp"
#include "config/units.hpp"

namespace ibrelay::config {
namespace {

template <typename Value>
auto bounded(std::optional<Value> (*parse)(std::string_view), Value least, Value most) {
  return [=](std::string_view text) {
    const std::optional<Value> value = parse(text);
    return value && *value >= least && *value <= most ? value : std::nullopt;
  };
}

}  // namespace

Syntax<std::uint64_t> number_between(std::uint64_t least, std::uint64_t most) {
  return {"N", fmt::format("a whole number from {} to {}", least, most),
          bounded(parse_number, least, most),
          [](std::uint64_t value) { return std::to_string(value); }};
}

Syntax<std::uint64_t> size_between(std::uint64_t least, std::uint64_t most) {
  return {"SIZE",
          fmt::format("a size from {} to {} (in bytes, KiB, MiB or GiB)", format_size(least),
                      format_size(most)),
          bounded(parse_size, least, most), format_size};
}

Syntax<std::uint64_t> bandwidth_between(std::uint64_t least, std::uint64_t most) {
  return {"BANDWIDTH",
          fmt::format("a bandwidth from {} to {} a second, such as 500MiB or 10Gbit",
                      format_size(least), format_size(most)),
          bounded(parse_bandwidth, least, most), format_bandwidth};
}

Syntax<Duration> duration_between(Duration least, Duration most) {
  return {"TIME",
          fmt::format("a duration from {} to {} with its unit (us, ms, s, m or h)",
                      format_duration(least), format_duration(most)),
          bounded(parse_duration, least, most), format_duration};
}

Syntax<std::size_t> word_among(const std::vector<std::string_view>& words) {
  return {"WORD",
          one_of(words),
          [words](std::string_view text) -> std::optional<std::size_t> {
            for (std::size_t index = 0; index < words.size(); ++index) {
              if (is_word(text, words[index])) return index;
            }
            return std::nullopt;
          },
          [words](std::size_t index) { return std::string(words[index]); },
          {words.begin(), words.end()}};
}

Syntax<bool> true_or_false() {
  return {"BOOL",
          "true or false",
          [](std::string_view text) -> std::optional<bool> {
            if (is_word(text, "true") || is_word(text, "yes") || is_word(text, "on")) return true;
            if (is_word(text, "off")) return false;
            return std::nullopt;
          },
          [](bool value) { return value ? "true" : "false"; },
          {"true", "false"}};
}

Syntax<std::string> text_up_to(std::size_t bytes, std::string placeholder) {
  return {
      std::move(placeholder),
      fmt::format("one line of UTF-8 text, of 1 to {} bytes and with no control characters", bytes),
      [bytes](std::string_view text) -> std::optional<std::string> {
        if (text.empty() || text.size() > bytes || !is_printable(text)) return std::nullopt;
        return std::string(text);
      },
      [](const std::string& text) { return text; }};
}

Syntax<std::string> path_or(std::string_view word, std::size_t bytes) {
  const auto path = text_up_to(bytes, "PATH");
  return {path.placeholder, fmt::format("{}, or {}", path.expected, word),
          [=](std::string_view text) { return is_word(text, word) ? "" : path.parse(text); },
          [=](const std::string& text) { return text.empty() ? std::string(word) : text; }};
}

bool is_word(std::string_view text, std::string_view word) {
  const std::string folded = fold(text);
  if (word == "off" && (folded == "false" || folded == "no" || folded == "none")) return true;
  return folded == fold(word);
}

std::string_view text_of(const Node& node, std::string_view expected) {
  if (node.kind == Node::Kind::scalar) return trim(node.text);
  if (node.kind == Node::Kind::empty)
    throw BadValue(fmt::format("has no value; give {}", expected));
  const bool list = node.kind == Node::Kind::list;
  throw BadValue(
      fmt::format("takes one value, not {}; give {}", list ? "a list" : "keys", expected));
}

void reject_value(std::string_view text, std::string_view expected) {
  throw BadValue(fmt::format("{} is not {}", quote(text), expected));
}

std::span<const Node> items_of(const Node& node, std::size_t most) {
  if (node.kind == Node::Kind::empty) return {};
  if (node.kind != Node::Kind::list) return {&node, 1};
  if (node.children.size() > most) {
    throw BadValue(fmt::format("has {} entries; the limit is {}", node.children.size(), most));
  }
  return node.children;
}

}  // namespace ibrelay::config
