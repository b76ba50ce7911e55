#include <array>

#include "protocols/protocol.hpp"

// To add a protocol, define NAME::protocol in a file of this folder and add its name here.
#define IBRELAY_EACH_PROTOCOL(apply) apply(iser) apply(nfs) apply(nvme_of) apply(rping)

#define IBRELAY_DECLARE(name)     \
  namespace name {                \
  extern const Protocol protocol; \
  }
#define IBRELAY_LIST(name) &name::protocol,  // NOLINT(bugprone-macro-parentheses): a namespace

namespace ibrelay::protocols {

IBRELAY_EACH_PROTOCOL(IBRELAY_DECLARE)

std::span<const Protocol* const> all() {
  static constexpr std::array registered{IBRELAY_EACH_PROTOCOL(IBRELAY_LIST)};
  return registered;
}

const Protocol* find(std::string_view name) {
  for (const Protocol* protocol : all()) {
    if (protocol->name == name) return protocol;
  }
  return nullptr;
}

}  // namespace ibrelay::protocols
