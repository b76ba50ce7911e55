#include "kinds/sockets/task/rpc.hpp"

#include <fmt/format.h>

#include <charconv>

namespace ibrelay::kinds::sockets {
namespace {

constexpr std::uint32_t call_direction = 0;
constexpr std::uint32_t reply_direction = 1;
constexpr std::uint32_t rpc_version = 2;

/// Removes a dot and a decimal number from the end of `text`. Returns the number if it fits a byte.
std::optional<std::uint8_t> take_last_byte(std::string_view& text) {
  const std::size_t dot = text.rfind('.');
  if (dot == std::string_view::npos) return std::nullopt;
  std::uint8_t byte = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data() + dot + 1, end, byte);
  text = text.substr(0, dot);
  return read.ec == std::errc() && read.ptr == end ? std::optional(byte) : std::nullopt;
}

}  // namespace

std::optional<RpcCall> read_call(std::string_view message) {
  XdrReader reader(message);
  const std::uint32_t xid = reader.word();
  if (reader.word() != call_direction || reader.word() != rpc_version) return std::nullopt;
  const std::uint32_t program = reader.word();
  const std::uint32_t version = reader.word();
  const std::uint32_t procedure = reader.word();
  // The credential and the verifier are each a flavour and a body.
  for (int count = 0; count < 2; ++count) {
    reader.word();
    reader.skip_opaque();
  }
  if (!reader.ok()) return std::nullopt;
  return RpcCall{xid, program, version, procedure, reader};
}

std::string call_header(std::uint32_t xid, const RpcProgram& program, std::uint32_t procedure) {
  return xdr_words(
      {xid, call_direction, rpc_version, program.number, program.version, procedure, 0, 0, 0, 0});
}

std::string reply_header(std::uint32_t xid, AcceptStatus status) {
  // The zeros are MSG_ACCEPTED, and an empty verifier.
  return xdr_words({xid, reply_direction, 0, 0, 0, static_cast<std::uint32_t>(status)});
}

std::optional<XdrReader> results_of(std::string_view message) {
  const std::string header = reply_header(XdrReader(message).word());
  if (!message.starts_with(header)) return std::nullopt;
  return XdrReader(message.substr(header.size()));
}

std::string as_record(const std::string& message) {
  return xdr_words({last_fragment | static_cast<std::uint32_t>(message.size())}) + message;
}

bool RecordReader::read(std::string_view& stream) {
  if (is_complete_) *this = RecordReader(max_kept_);
  const auto take = [&stream](std::size_t limit) {
    const std::string_view piece = stream.substr(0, limit);
    stream.remove_prefix(piece.size());
    return piece;
  };
  while (!stream.empty() && !is_complete_) {
    if (mark_.size() < protocols::xdr_word_size) {
      mark_ += take(protocols::xdr_word_size - mark_.size());
      if (mark_.size() < protocols::xdr_word_size) break;
      fragment_left_ = XdrReader(mark_).word() & ~last_fragment;
      is_too_long_ |= message_.size() + fragment_left_ > max_kept_;
    }
    const std::string_view piece = take(fragment_left_);
    message_ += piece.substr(0, max_kept_ - message_.size());
    fragment_left_ -= piece.size();
    if (fragment_left_ != 0) break;
    is_complete_ = (XdrReader(mark_).word() & last_fragment) != 0;
    mark_.clear();
  }
  return is_complete_;
}

std::string universal_address(const Address& address) {
  const std::string host = address.host();
  return fmt::format("{}.{}.{}", host.substr(0, host.find('%')), address.port() / 256,
                     address.port() % 256);
}

std::optional<Address> read_universal_address(std::string_view text) {
  const std::optional<std::uint8_t> low = take_last_byte(text);
  const std::optional<std::uint8_t> high = take_last_byte(text);
  if (!low || !high) return std::nullopt;
  return Address::from_numeric(text, static_cast<std::uint16_t>(*high << 8 | *low));
}

}  // namespace ibrelay::kinds::sockets
