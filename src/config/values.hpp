#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/node.hpp"

// The kinds of value that keys take. Readers throw BadValue.
namespace ibrelay::config {

template <typename Value>
struct Syntax {
  /// What --help calls the value, such as "SIZE".
  std::string placeholder;
  /// Completes "... is not ": "a whole number from 1 to 16384".
  std::string expected;
  /// Gives no value for bad text, or throws BadValue if it has more to say than `expected`.
  std::function<std::optional<Value>(std::string_view)> parse;
  std::function<std::string(const Value&)> format;
  /// All the values that a key can take, if they are a few words.
  std::vector<std::string> choices;
};

Syntax<std::uint64_t> number_between(std::uint64_t least, std::uint64_t most);
Syntax<std::uint64_t> size_between(std::uint64_t least, std::uint64_t most);
/// Gives bytes a second.
Syntax<std::uint64_t> bandwidth_between(std::uint64_t least, std::uint64_t most);
Syntax<Duration> duration_between(Duration least, Duration most);
/// Reads one of `words`, and gives its index.
Syntax<std::size_t> word_among(const std::vector<std::string_view>& words);
Syntax<bool> true_or_false();
Syntax<std::string> text_up_to(std::size_t bytes, std::string placeholder);
/// Reads a path. `word`, such as "off", is read as the empty string.
Syntax<std::string> path_or(std::string_view word, std::size_t bytes);

/// Whether `text` is `word`. For "off", it also accepts "false", "no" and "none".
bool is_word(std::string_view text, std::string_view word);

/// The text of a node that must hold one value.
std::string_view text_of(const Node& node, std::string_view expected);
[[noreturn]] void reject_value(std::string_view text, std::string_view expected);
/// The items of a list. A lone value counts as a list of one.
std::span<const Node> items_of(const Node& node, std::size_t most);

template <typename Value>
Value read_value(const Node& node, const Syntax<Value>& syntax) {
  const std::string_view text = text_of(node, syntax.expected);
  auto value = syntax.parse(text);
  if (!value) reject_value(text, syntax.expected);
  return std::move(*value);
}

/// Extends a syntax with `word`, such as "auto", which stands for no value.
template <typename Value>
Syntax<std::optional<Value>> or_word(std::string_view word, const Syntax<Value>& syntax) {
  using Optional = std::optional<Value>;
  return {syntax.placeholder, syntax.expected + ", or " + std::string(word),
          [word, parse = syntax.parse](std::string_view text) -> std::optional<Optional> {
            if (is_word(text, word)) return std::make_optional<Optional>();
            if (Optional value = parse(text)) return std::make_optional<Optional>(std::move(value));
            return std::nullopt;
          },
          [word, format = syntax.format](const Optional& value) {
            return value ? format(*value) : std::string(word);
          }};
}

}  // namespace ibrelay::config
