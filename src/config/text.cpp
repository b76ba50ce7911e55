#include "config/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <locale>
#include <numeric>
#include <vector>

namespace ibrelay::config {
namespace {

constexpr std::size_t max_quoted = 64;

/// Whether a terminal acts on this character, or shows the text around it in another order.
bool is_control(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> ranges{{{0x00, 0x1f},
                                                                 {0x7f, 0x9f},
                                                                 {0x061c, 0x061c},
                                                                 {0x200e, 0x200f},
                                                                 {0x2028, 0x202e},
                                                                 {0x2066, 0x206f},
                                                                 {0xfff9, 0xfffb}}};
  return std::ranges::any_of(
      ranges, [code](const auto& range) { return code >= range.first && code <= range.second; });
}

/// Absent if `text` is not UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const std::u8string bytes(text.begin(), text.end());
  std::u32string codes(bytes.size(), 0);
  std::mbstate_t state{};
  const char8_t* read_to = nullptr;
  char32_t* written_to = nullptr;
  if (std::use_facet<Decoder>(std::locale::classic())
          .in(state, bytes.data(), bytes.data() + bytes.size(), read_to, codes.data(),
              codes.data() + codes.size(), written_to) != Decoder::ok) {
    return std::nullopt;
  }
  return codes.substr(0, static_cast<std::size_t>(written_to - codes.data()));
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
  const std::optional<std::u32string> codes = decode_utf8(text);
  return codes && std::ranges::none_of(*codes, is_control);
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
