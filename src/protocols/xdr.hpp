#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "protocols/wire.hpp"

// XDR, the encoding of ONC RPC messages (RFC 4506). Every item is a whole number of big-endian
// 4-byte words.
namespace ibrelay::protocols {

inline constexpr std::size_t xdr_word_size = 4;

constexpr std::size_t xdr_padded(std::size_t length) {
  return (length + xdr_word_size - 1) / xdr_word_size * xdr_word_size;
}

/// Reads XDR from a `View`, which is a span of bytes or a string_view, and returns views into it.
/// It is inline and neither throws nor allocates, because the NFS adapter uses it on every message.
///
/// A read past the end fails the reader, and every later read gives zero or an empty view. A caller
/// can therefore read a whole structure and check ok() once.
template <typename View>
class XdrReader {
 public:
  explicit XdrReader(View bytes) noexcept : next_(bytes.data()), end_(next_ + bytes.size()) {}

  [[gnu::always_inline]] std::uint32_t word() noexcept {
    if (!require(xdr_word_size)) return 0;
    return BigEndian<std::uint32_t>().get(std::as_bytes(std::span(advance(xdr_word_size))));
  }
  /// Reads a string or variable-length opaque data, and returns it without its padding.
  [[gnu::always_inline]] View opaque() noexcept {
    const std::size_t length = word();
    return require(xdr_padded(length)) ? View(advance(xdr_padded(length)).data(), length) : View();
  }
  /// Reads exactly `size` bytes.
  [[gnu::always_inline]] View take(std::size_t size) noexcept {
    return require(size) ? advance(size) : View();
  }
  [[gnu::always_inline]] void skip(std::size_t size) noexcept { take(size); }
  [[gnu::always_inline]] void skip_opaque() noexcept { opaque(); }
  /// Fails the reader. A caller that has read an invalid value uses this to end its loops.
  void fail() noexcept {
    next_ = end_;
    ok_ = false;
  }

  [[nodiscard]] bool ok() const noexcept { return ok_; }
  /// The bytes that have not been read.
  [[nodiscard]] View rest() const noexcept { return {next_, end_}; }

 private:
  /// Returns whether `size` bytes are left, and fails the reader if they are not.
  [[gnu::always_inline]] bool require(std::size_t size) noexcept {
    if (size <= static_cast<std::size_t>(end_ - next_)) [[likely]] {
      return true;
    }
    fail();
    return false;
  }
  View advance(std::size_t size) noexcept { return {std::exchange(next_, next_ + size), size}; }

  decltype(View().data()) next_;
  decltype(View().data()) end_;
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
