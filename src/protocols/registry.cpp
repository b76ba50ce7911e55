#include <array>

#include "protocols/protocol.hpp"

namespace ibrelay::protocols {

std::span<const Protocol* const> all() {
  static const std::array<const Protocol*, 0> registered{};
  return registered;
}

const Protocol* find(std::string_view name) {
  for (const Protocol* protocol : all()) {
    if (protocol->name == name) return protocol;
  }
  return nullptr;
}

}  // namespace ibrelay::protocols
