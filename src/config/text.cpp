#include "config/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <locale>
#include <numeric>
#include <vector>

namespace ibrelay::config {
namespace {

constexpr std::size_t max_quoted = 64;

bool is_control(char letter) { return static_cast<unsigned char>(letter) < ' ' || letter == 0x7f; }

/// The length of the longest start of `text` that is UTF-8.
std::size_t utf8_length(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const std::u8string bytes(text.begin(), text.end());
  std::mbstate_t state{};
  return static_cast<std::size_t>(
      std::use_facet<Decoder>(std::locale::classic())
          .length(state, bytes.data(), bytes.data() + bytes.size(), bytes.size()));
}

/// The edit distance, counting insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> before(to.size() + 1);
  std::vector<std::size_t> last(to.size() + 1);
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replace = last[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, replace});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = std::tolower(letter, std::locale::classic());
  return lower;
}

std::string fold(std::string_view text) {
  std::string folded = lower_case(text);
  std::ranges::replace(folded, '-', '_');
  return folded;
}

bool is_printable(std::string_view text) {
  return std::ranges::none_of(text, is_control) && utf8_length(text) == text.size();
}

std::string quote(std::string_view text) {
  // Bytes beyond ASCII are escaped too, which shows up a no-break space or a curly quote.
  std::string quoted = "\"";
  for (const char letter : text.substr(0, max_quoted)) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += code < ' ' || code > '~' ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return quoted + (text.size() > max_quoted ? "...\"" : "\"");
}

std::string quote_if_odd(std::string_view text) {
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
  const bool plain = text.size() <= max_quoted && std::ranges::all_of(text, is_plain);
  return plain ? std::string(text) : quote(text);
}

std::string one_of(std::span<const std::string_view> words) {
  if (words.size() == 1) return std::string(words.front());
  return fmt::format("{} or {}", fmt::join(words.first(words.size() - 1), ", "), words.back());
}

std::optional<std::string_view> nearest(std::string_view word,
                                        std::span<const std::string_view> candidates) {
  if (word.size() > max_quoted) return std::nullopt;
  const std::string folded = fold(word);
  std::optional<std::string_view> best;
  std::size_t best_distance = std::max<std::size_t>(word.size() / 3, 1) + 1;
  for (const std::string_view candidate : candidates) {
    const std::size_t distance = edit_distance(folded, fold(candidate));
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace ibrelay::config
