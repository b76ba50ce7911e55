#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Messages written as hexadecimal text, so that a test states the bytes on the wire.
namespace ibrelay::protocols::testing {

using Message = std::vector<std::byte>;

/// Spaces are ignored.
inline Message hex(std::string digits) {
  std::erase(digits, ' ');
  Message bytes;
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(digits.substr(i, 2), nullptr, 16)));
  }
  return bytes;
}

inline Message ascii(std::string_view text) {
  const auto* first = reinterpret_cast<const std::byte*>(text.data());
  return {first, first + text.size()};
}

/// Overwrites part of a message, which grows with zeros if need be.
inline Message with(Message message, std::size_t offset, const Message& bytes) {
  message.resize(std::max(message.size(), offset + bytes.size()));
  std::ranges::copy(bytes, message.data() + offset);
  return message;
}

inline Message with(Message message, std::size_t offset, const std::string& digits) {
  return with(std::move(message), offset, hex(digits));
}

inline Message part(const Message& message, std::size_t offset, std::size_t size) {
  return {message.data() + offset, message.data() + offset + size};
}

}  // namespace ibrelay::protocols::testing
