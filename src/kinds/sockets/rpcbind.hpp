#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ibrelay/address.hpp"

// rpcbind tells a client at which address to find a service (RFC 1833), and gives the server's own,
// which the client cannot reach. These put the address that the client dialled in its place.
namespace ibrelay::kinds::sockets {

/// Absent unless `reply` is an RPC reply whose whole result is one address.
std::optional<Address> address_in(std::string_view reply);
/// Absent likewise. The port stays.
std::optional<std::string> rewrite_rpcbind_reply(std::string_view reply, const Address& dialled);

/// The same for replies over TCP, which come as records of marked fragments.
class RpcbindRecords {
 public:
  explicit RpcbindRecords(const Address& dialled) : dialled_(dialled) {}

  /// Takes the next bytes of the stream, and returns those to send on.
  std::string rewrite(std::string_view bytes);

 private:
  Address dialled_;
  /// A fragment's mark, and its bytes so far if it is short enough to be an address.
  std::string held_;
  /// Bytes left of a fragment that is being passed on unread.
  std::size_t passing_ = 0;
  bool starts_record_ = true;
};

}  // namespace ibrelay::kinds::sockets
