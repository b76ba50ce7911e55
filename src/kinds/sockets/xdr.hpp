#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocols/wire.hpp"

// The encoding of ONC RPC's messages (RFC 4506), as far as side channels need it.
namespace ibrelay::kinds::sockets {

inline constexpr std::size_t word_size = 4;

constexpr std::size_t padded(std::size_t length) {
  return (length + word_size - 1) / word_size * word_size;
}

/// Once it has run past the end, everything reads as zero or empty.
class XdrReader {
 public:
  explicit XdrReader(std::string_view bytes) : rest_(bytes) {}

  std::uint32_t word() {
    const std::string_view bytes = take(word_size);
    return is_intact_ ? protocols::BigEndian<std::uint32_t>().get(std::as_bytes(std::span(bytes)))
                      : 0;
  }
  /// A string, or opaque data of variable length.
  std::string_view opaque() {
    const std::size_t length = word();
    return take(padded(length)).substr(0, length);
  }

  [[nodiscard]] bool is_intact() const { return is_intact_; }
  [[nodiscard]] bool is_at_end() const { return rest_.empty(); }

 private:
  std::string_view take(std::size_t size) {
    is_intact_ &= size <= rest_.size();
    if (!is_intact_) return {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  bool is_intact_ = true;
};

inline std::string xdr_words(std::initializer_list<std::uint32_t> words) {
  std::string bytes(words.size() * word_size, '\0');
  for (std::size_t offset = 0; const std::uint32_t word : words) {
    protocols::BigEndian<std::uint32_t>{offset}.set(std::as_writable_bytes(std::span(bytes)), word);
    offset += word_size;
  }
  return bytes;
}

inline std::string xdr_opaque(std::string_view data) {
  std::string bytes = xdr_words({static_cast<std::uint32_t>(data.size())}).append(data);
  bytes.resize(padded(bytes.size()));
  return bytes;
}

}  // namespace ibrelay::kinds::sockets
