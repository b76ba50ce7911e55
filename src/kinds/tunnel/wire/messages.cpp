#include "kinds/tunnel/wire/messages.hpp"

#include <fmt/core.h>

#include <utility>

namespace ibrelay::wire {
namespace {

using Index = std::uint32_t;

template <std::size_t index = 0>
std::optional<Message> decode_body(Index wanted, std::span<const std::byte> body) {
  if constexpr (index == std::variant_size_v<Message>) {
    return std::nullopt;
  } else {
    if (wanted != index) return decode_body<index + 1>(wanted, body);
    std::variant_alternative_t<index, Message> message;
    if (body.size() != sizeof(message)) return std::nullopt;
    std::memcpy(&message, body.data(), sizeof(message));
    return message;
  }
}

}  // namespace

std::string printable(std::span<const char> letters) {
  std::string text(letters.begin(), std::ranges::find(letters, '\0'));
  std::ranges::replace_if(
      text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

std::string explain_versions(std::uint32_t of_host, std::uint32_t of_relay) {
  return fmt::format(
      "the host's tunnel protocol is version {}, and the relay's is {}; upgrade "
      "ibrelay on the {}",
      of_host, of_relay, of_host < of_relay ? "host" : "relay");
}

std::size_t encode(const Message& message, std::span<std::byte, largest_message> bytes) {
  const auto index = static_cast<Index>(message.index());
  std::memcpy(bytes.data(), &index, sizeof(index));
  return std::visit(
      [&](const auto& body) {
        static_assert(sizeof(index) + sizeof(body) <= largest_message);
        std::ranges::copy(bytes_of(body), &bytes[sizeof(index)]);
        return sizeof(index) + sizeof(body);
      },
      message);
}

std::optional<Message> decode(std::span<const std::byte> bytes) {
  Index index = 0;
  if (bytes.size() < sizeof(index)) return std::nullopt;
  std::memcpy(&index, bytes.data(), sizeof(index));
  return decode_body(index, bytes.subspan(sizeof(index)));
}

}  // namespace ibrelay::wire
