#pragma once

#include <optional>

#include "ibrelay/address.hpp"
#include "kinds/sockets/xdr.hpp"

// The calls and replies of ONC RPC (RFC 5531), and rpcbind's way of writing addresses (RFC 1833).
namespace ibrelay::kinds::sockets {

struct RpcProgram {
  std::string_view name;
  std::uint32_t number;
  /// The version that NFSv3 uses.
  std::uint32_t version;
  /// Where the relay offers it. Servers and clients may have it on any port.
  std::uint16_t port;
};

inline constexpr RpcProgram rpcbind_program{"rpcbind", 100000, 3, 111};
inline constexpr RpcProgram mountd_program{"mountd", 100005, 3, 20048};
inline constexpr RpcProgram lockd_program{"lockd", 100021, 4, 4045};
inline constexpr RpcProgram statd_program{"statd", 100024, 1, 32765};

/// rpcbind's procedure that is GETPORT in version 2, and GETADDR later.
inline constexpr std::uint32_t rpcbind_lookup = 3;

struct RpcCall {
  std::uint32_t xid;
  std::uint32_t program;
  std::uint32_t version;
  std::uint32_t procedure;
  XdrReader arguments;
};

enum class AcceptStatus : std::uint8_t {
  success = 0,
  no_program = 1,
  no_procedure = 3,
  garbage = 4
};

/// Absent unless the message is a call.
std::optional<RpcCall> read_call(std::string_view message);
/// A call with no credentials. Its arguments follow.
std::string call_header(std::uint32_t xid, const RpcProgram& program, std::uint32_t procedure);
/// The results of a successful call follow.
std::string reply_header(std::uint32_t xid, AcceptStatus status = AcceptStatus::success);
/// The results in a successful reply that has no verifier. Absent for any other message.
std::optional<XdrReader> results_of(std::string_view message);

/// Over TCP, each message is a record of fragments, and each fragment follows a word with its
/// length.
inline constexpr std::uint32_t last_fragment = 0x80000000;
std::string as_record(const std::string& message);

/// The host and then the port's two bytes, such as "198.51.100.2.78.80".
std::string universal_address(const Address& address);
std::optional<Address> read_universal_address(std::string_view text);

}  // namespace ibrelay::kinds::sockets
