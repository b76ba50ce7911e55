#include "kinds/sockets/rpcbind.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace ibrelay::kinds::sockets {
namespace {

constexpr std::size_t word_size = 4;
/// The xid; then REPLY, MSG_ACCEPTED, an empty verifier in two words, and SUCCESS.
constexpr std::size_t reply_header_size = 6 * word_size;
constexpr std::size_t longest_address_reply = 128;
constexpr std::uint32_t last_fragment = 0x80000000;

std::uint32_t word_at(std::string_view bytes, std::size_t offset) {
  std::uint32_t word = 0;
  for (const char byte : bytes.substr(offset, word_size)) {
    word = word << 8 | static_cast<unsigned char>(byte);
  }
  return word;
}

std::string as_word(std::size_t value) {
  std::string word;
  for (const int shift : {24, 16, 8, 0}) word.push_back(static_cast<char>(value >> shift));
  return word;
}

std::size_t padded(std::size_t length) { return (length + word_size - 1) / word_size * word_size; }

bool is_successful_reply(std::string_view message) {
  return word_at(message, word_size) == 1 &&
         message.substr(2 * word_size, 4 * word_size).find_first_not_of('\0') == std::string::npos;
}

}  // namespace

std::optional<std::string> rewrite_rpcbind_reply(std::string_view reply, const Address& dialled) {
  constexpr std::size_t text_offset = reply_header_size + word_size;
  if (reply.size() <= text_offset || reply.size() > longest_address_reply) return std::nullopt;
  const std::size_t length = word_at(reply, reply_header_size);
  if (!is_successful_reply(reply) || reply.size() != text_offset + padded(length)) {
    return std::nullopt;
  }
  // The host is followed by the port's two bytes: "198.51.100.2.78.80".
  const std::string_view old = reply.substr(text_offset, length);
  const std::size_t port_offset = old.substr(0, old.rfind('.')).rfind('.');
  if (port_offset == std::string::npos || !Address::from_numeric(old.substr(0, port_offset), 0)) {
    return std::nullopt;
  }
  std::string text = dialled.host();
  text = text.substr(0, text.find('%')).append(old.substr(port_offset));
  std::string rewritten =
      std::string(reply.substr(0, reply_header_size)) + as_word(text.size()) + text;
  rewritten.resize(padded(rewritten.size()));
  return rewritten;
}

std::string RpcbindRecords::rewrite(std::string_view bytes) {
  std::string output;
  while (!bytes.empty()) {
    if (passing_ != 0) {
      const std::size_t count = std::min(passing_, bytes.size());
      output.append(bytes.substr(0, count));
      bytes.remove_prefix(count);
      passing_ -= count;
      continue;
    }
    held_.push_back(bytes.front());
    bytes.remove_prefix(1);
    if (held_.size() < word_size) continue;

    const bool ends_record = (word_at(held_, 0) & last_fragment) != 0;
    const std::size_t length = word_at(held_, 0) & ~last_fragment;
    if (!starts_record_ || !ends_record || length > longest_address_reply) {
      passing_ = length;
    } else if (held_.size() < word_size + length) {
      continue;
    } else if (const auto reply = rewrite_rpcbind_reply(held_.substr(word_size), dialled_)) {
      held_ = as_word(last_fragment | reply->size()) + *reply;
    }
    output.append(std::exchange(held_, {}));
    starts_record_ = ends_record;
  }
  return output;
}

}  // namespace ibrelay::kinds::sockets
