#include "kinds/sockets/rpcbind.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>
#include "kinds/sockets/rpc.hpp"

namespace ibrelay::kinds::sockets {
namespace {

constexpr std::size_t longest_address_reply = 128;

}  // namespace

std::optional<Address> address_in(std::string_view reply) {
  std::optional<XdrReader> results = results_of(reply);
  if (!results || reply.size() > longest_address_reply) return std::nullopt;
  const std::string_view text = results->opaque();
  return results->is_at_end() ? read_universal_address(text) : std::nullopt;
}

std::optional<std::string> rewrite_rpcbind_reply(std::string_view reply, const Address& dialled) {
  const std::optional<Address> address = address_in(reply);
  if (!address) return std::nullopt;
  return reply_header(XdrReader(reply).word()) +
         xdr_opaque(universal_address(dialled.with_port(address->port())));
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

    const bool ends_record = (XdrReader(held_).word() & last_fragment) != 0;
    const std::size_t length = XdrReader(held_).word() & ~last_fragment;
    if (!starts_record_ || !ends_record || length > longest_address_reply) {
      passing_ = length;
    } else if (held_.size() < word_size + length) {
      continue;
    } else if (const auto reply = rewrite_rpcbind_reply(held_.substr(word_size), dialled_)) {
      held_ = as_record(*reply);
    }
    output.append(std::exchange(held_, {}));
    starts_record_ = ends_record;
  }
  return output;
}

}  // namespace ibrelay::kinds::sockets
