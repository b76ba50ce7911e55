#pragma once

#include <optional>

#include "ibrelay/address.hpp"
#include "protocols/xdr.hpp"

// The calls and replies of ONC RPC (RFC 5531), and rpcbind's way of writing addresses (RFC 1833).
namespace ibrelay::kinds::sockets {

using XdrReader = protocols::XdrReader<std::string_view>;
using protocols::xdr_opaque;
using protocols::xdr_words;

struct RpcProgram {
  std::string_view name;
  std::uint32_t number;
  /// The version that NFSv3 uses.
  std::uint32_t version;
  /// The port at which the relay offers the program. Servers and clients may run it on any port.
  std::uint16_t port;
};

inline constexpr RpcProgram rpcbind_program{"rpcbind", 100000, 3, 111};
inline constexpr RpcProgram mountd_program{"mountd", 100005, 3, 20048};
inline constexpr RpcProgram lockd_program{"lockd", 100021, 4, 4045};
inline constexpr RpcProgram statd_program{"statd", 100024, 1, 32765};

/// The version of rpcbind that is also called portmap. It gives ports, and later ones addresses.
inline constexpr std::uint32_t portmap_version = 2;
/// RPCBPROC_GETADDR. The same procedure number is GETPORT in portmap.
inline constexpr std::uint32_t rpcbind_getaddr = 3;
/// RPCBPROC_GETVERSADDR, which is GETADDR for one exact version of a program.
inline constexpr std::uint32_t rpcbind_getversaddr = 9;

struct RpcCall {
  std::uint32_t xid;
  std::uint32_t program;
  std::uint32_t version;
  std::uint32_t procedure;
  XdrReader arguments;
};

enum class AcceptStatus : std::uint8_t {
  success = 0,
  program_unavailable = 1,
  procedure_unavailable = 3,
  garbage_arguments = 4
};

/// Returns nothing unless `message` starts with the whole header of a call.
std::optional<RpcCall> read_call(std::string_view message);
/// Builds the header of a call with no credentials. The caller appends the arguments.
std::string call_header(std::uint32_t xid, const RpcProgram& program, std::uint32_t procedure);
/// Builds the header of a reply. If the call succeeded, the caller appends the results.
std::string reply_header(std::uint32_t xid, AcceptStatus status = AcceptStatus::success);
/// Returns the results of a successful reply with an empty verifier, and nothing for any other
/// message.
std::optional<XdrReader> results_of(std::string_view message);

/// Over TCP, each message is a record of one or more fragments. A fragment starts with a word, its
/// mark, which holds its length and this bit if it ends the record.
inline constexpr std::uint32_t last_fragment = 0x80000000;
std::string as_record(const std::string& message);

/// Reassembles the records of a TCP stream that arrives in pieces of any size. It keeps only the
/// first `max_kept` bytes of a message, so a peer cannot make it hold more.
class RecordReader {
 public:
  explicit RecordReader(std::size_t max_kept) : max_kept_(max_kept) {}

  /// Consumes bytes from the front of `stream`, up to the end of the current record. Returns
  /// whether that record is complete, in which case the next call starts another.
  bool read(std::string_view& stream);
  /// The current record's message so far, without the marks.
  [[nodiscard]] std::string_view message() const { return message_; }
  /// Whether the marks so far announce a message of more than `max_kept` bytes.
  [[nodiscard]] bool is_too_long() const { return is_too_long_; }

 private:
  std::size_t max_kept_;
  std::string mark_;
  std::size_t fragment_left_ = 0;
  std::string message_;
  bool is_too_long_ = false;
  bool is_complete_ = false;
};

/// Formats rpcbind's universal address: the host and then the two bytes of the port, as in
/// "198.51.100.2.78.80".
std::string universal_address(const Address& address);
std::optional<Address> read_universal_address(std::string_view text);

}  // namespace ibrelay::kinds::sockets
