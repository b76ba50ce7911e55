#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kinds/sockets/task/rpc.hpp"

// rpcbind tells a client the address of a service (RFC 1833). It gives the server's own address,
// which the client cannot reach, so the relay substitutes the address that the client dialled.
namespace ibrelay::kinds::sockets {

/// No valid reply to GETADDR is longer than this.
inline constexpr std::size_t max_getaddr_reply_size = 128;

/// Reads a reply to GETADDR. Returns nothing unless the call succeeded and gave an IP address.
std::optional<Address> read_getaddr_reply(std::string_view reply);

/// Rewrites the replies to one client's GETADDR and GETVERSADDR calls. A reply does not name its
/// procedure, so it is matched to its call by the XID.
class RpcbindRewriter {
 public:
  /// Only this many of the latest lookups are remembered, which bounds the memory for a client. The
  /// reply to an older lookup is forwarded unchanged.
  static constexpr std::size_t max_lookups = 256;

  explicit RpcbindRewriter(const Address& dialled) : dialled_(dialled) {}

  /// Takes each message from the client. Passing the same message twice is harmless.
  void on_call(std::string_view message);
  /// Returns the reply with the dialled host and the server's port, or nothing if the message must
  /// be forwarded unchanged.
  [[nodiscard]] std::optional<std::string> rewrite_reply(std::string_view message) const;

 private:
  Address dialled_;
  /// The XIDs of the lookups, oldest first. An XID stays after its reply, because a retransmitted
  /// call is answered twice, and the client may receive only the second reply.
  std::vector<std::uint32_t> xids_;
};

/// Applies an RpcbindRewriter to the records of a TCP connection.
class RpcbindRecords {
 public:
  explicit RpcbindRecords(const Address& dialled) : rewriter_(dialled) {}

  /// Takes the client's next bytes, which the caller forwards unchanged.
  void on_calls(std::string_view bytes);
  /// Takes the server's next bytes, and returns the bytes to send to the client.
  std::string rewrite_replies(std::string_view bytes);

 private:
  /// Six words, and then a credential and a verifier of two words and up to 400 bytes each.
  static constexpr std::size_t max_call_header_size = 24 + 2 * (8 + 400);
  /// This leaves room for the marks of a reply that comes in several fragments.
  static constexpr std::size_t max_held = 2 * max_getaddr_reply_size;

  RpcbindRewriter rewriter_;
  RecordReader calls_{max_call_header_size};
  RecordReader replies_{max_getaddr_reply_size};
  /// The server's current record with its marks, held back for as long as it may need rewriting.
  std::string held_;
  /// The current record is too long to be a reply to GETADDR, so it is forwarded as it arrives.
  bool is_passing_through_ = false;
};

}  // namespace ibrelay::kinds::sockets
