#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocols/wire.hpp"

// XDR, the encoding of ONC RPC messages (RFC 4506). Every item is a whole number of big-endian
// 4-byte words.
namespace ibrelay::protocols {

inline constexpr std::size_t xdr_word_size = 4;

constexpr std::size_t xdr_padded(std::size_t length) {
  return (length + xdr_word_size - 1) / xdr_word_size * xdr_word_size;
}

/// Reads XDR from a `View`, which is a span of bytes or a string_view, and returns views into it.
/// It neither throws nor allocates, because the NFS adapter uses it for every message.
///
/// A read past the end fails the reader, and every later read gives zero or an empty view. A caller
/// can therefore read a whole structure and check ok() once.
template <typename View>
class XdrReader {
 public:
  explicit XdrReader(View bytes) noexcept : rest_(bytes) {}

  std::uint32_t word() noexcept {
    const View bytes = take(xdr_word_size);
    return bytes.empty() ? 0 : BigEndian<std::uint32_t>().get(std::as_bytes(std::span(bytes)));
  }
  /// Reads a string or variable-length opaque data, and returns it without its padding.
  View opaque() noexcept {
    const std::size_t length = word();
    const View bytes = take(xdr_padded(length));
    return {bytes.data(), bytes.empty() ? 0 : length};
  }
  /// Reads exactly `size` bytes.
  View take(std::size_t size) noexcept {
    if (size > rest_.size()) [[unlikely]] {
      fail();
      return {};
    }
    const View taken(rest_.data(), size);
    rest_ = {rest_.data() + size, rest_.size() - size};
    return taken;
  }
  void skip(std::size_t size) noexcept { take(size); }
  void skip_opaque() noexcept { opaque(); }
  /// Fails the reader. A caller that has read an invalid value uses this to end its loops.
  void fail() noexcept {
    rest_ = {};
    ok_ = false;
  }

  [[nodiscard]] bool ok() const noexcept { return ok_; }
  /// The bytes that have not been read.
  [[nodiscard]] View rest() const noexcept { return rest_; }

 private:
  View rest_;
  bool ok_ = true;
};

inline std::string xdr_words(std::initializer_list<std::uint32_t> words) {
  std::string bytes(words.size() * xdr_word_size, '\0');
  for (std::size_t offset = 0; const std::uint32_t word : words) {
    BigEndian<std::uint32_t>{offset}.set(std::as_writable_bytes(std::span(bytes)), word);
    offset += xdr_word_size;
  }
  return bytes;
}

inline std::string xdr_opaque(std::string_view data) {
  std::string bytes = xdr_words({static_cast<std::uint32_t>(data.size())}).append(data);
  bytes.resize(xdr_padded(bytes.size()));
  return bytes;
}

}  // namespace ibrelay::protocols
