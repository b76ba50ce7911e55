#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// Compares the words that users type, and quotes them for messages.
namespace ibrelay::config {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
/// Returns the text in lower case and with '_' for '-', which is the form in which words are
/// compared.
std::string fold(std::string_view text);
/// Whether the text is UTF-8 with no control character.
bool is_printable(std::string_view text);

/// The text in quotes, escaped and cut short, so that it is safe in a message.
std::string quote(std::string_view text);
std::string quote_if_odd(std::string_view text);
/// Joins words as "a, b or c".
std::string one_of(std::span<const std::string_view> words);

/// Returns the candidate that `word` is most likely a misspelling of, if any is close enough.
std::optional<std::string_view> nearest(std::string_view word,
                                        std::span<const std::string_view> candidates);

}  // namespace ibrelay::config
