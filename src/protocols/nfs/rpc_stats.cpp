// The layouts are those of RFC 5531 for RPC, RFC 1813 for NFSv3 and RFC 8881 for NFSv4.

#include "protocols/nfs/rpc_stats.hpp"

#include "protocols/xdr.hpp"

namespace ibrelay::protocols::nfs {
namespace {

constexpr std::uint32_t nfs_program = 100003;
constexpr std::uint32_t rpcsec_gss = 6;

namespace version3 {
enum Procedure : std::uint8_t { read = 6, write = 7, commit = 21 };
constexpr std::size_t attributes_size = 84;
}  // namespace version3

namespace version4 {
enum Op : std::uint8_t {
  commit = 5,
  putfh = 22,
  read = 25,
  write = 38,
  sequence = 53,
  read_plus = 68
};
constexpr std::size_t sequence_size = 32;
constexpr std::size_t sequence_result_size = 36;
constexpr std::size_t state_and_offset_size = 24;
}  // namespace version4

using Xdr = XdrReader<Bytes>;

IoStats classify_v3(std::uint32_t procedure, Xdr arguments) {
  if (procedure == version3::read) return {Operation::read};
  if (procedure == version3::commit) return {Operation::flush};
  if (procedure != version3::write) return {};
  arguments.skip_opaque();  // The file handle.
  arguments.skip(8);        // The offset.
  return {.operation = Operation::write, .bytes = arguments.word()};
}

/// A compound counts as its first operation after those that name the session and the file.
IoStats classify_v4(Xdr arguments) {
  arguments.skip_opaque();  // The tag.
  arguments.skip(8);        // The minor version, and the number of operations.
  for (;;) {
    switch (arguments.word()) {
      case version4::sequence: arguments.skip(version4::sequence_size); break;
      case version4::putfh: arguments.skip_opaque(); break;
      case version4::commit: return {Operation::flush};
      case version4::read: return {Operation::read};
      case version4::read_plus:
        // A READ_PLUS reply lists data and holes, so the requested length is counted instead.
        arguments.skip(version4::state_and_offset_size);
        return {.operation = Operation::read, .bytes = arguments.word()};
      case version4::write:
        arguments.skip(version4::state_and_offset_size + 4);
        return {.operation = Operation::write, .bytes = arguments.word()};
      default: return {};
    }
  }
}

std::uint32_t bytes_read_v3(Xdr results) {
  if (results.word() != 0) results.skip(version3::attributes_size);
  return results.word();
}

std::uint32_t bytes_read_v4(Xdr results, std::uint32_t otherwise) {
  results.skip_opaque();  // The tag.
  results.skip(4);        // The number of results.
  for (;;) {
    const std::uint32_t op = results.word();
    results.skip(4);  // Its status.
    if (op == version4::sequence) {
      results.skip(version4::sequence_result_size);
    } else if (op == version4::read) {
      results.skip(4);  // Whether the file ends here.
      return results.word();
    } else if (op != version4::putfh) {
      return otherwise;
    }
  }
}

}  // namespace

IoStats RpcStats::classify_call(Bytes call) {
  Xdr xdr(call);
  xdr.skip(12);  // The id, the direction and the version of RPC.
  if (xdr.word() != nfs_program) return {};
  version_ = xdr.word();
  const std::uint32_t procedure = xdr.word();
  // Kerberos may wrap or encrypt the arguments.
  if (xdr.word() == rpcsec_gss) return {};
  xdr.skip_opaque();  // The credential.
  xdr.skip(4);        // The verifier's flavour, and then its body.
  xdr.skip_opaque();
  if (version_ == 3) return classify_v3(procedure, xdr);
  return version_ == 4 ? classify_v4(xdr) : IoStats();
}

void RpcStats::add_reply(Bytes reply, IoStats& io_stats) const {
  Xdr xdr(reply);
  xdr.skip(8);  // The id and the direction.
  const bool denied = xdr.word() != 0;
  const bool may_be_wrapped = xdr.word() == rpcsec_gss;
  xdr.skip_opaque();  // The verifier.
  // RPC's own status comes first, and then that of NFS.
  io_stats.failed = denied || xdr.word() != 0 || (!may_be_wrapped && xdr.word() != 0);
  if (io_stats.failed || io_stats.operation != Operation::read) return;
  io_stats.bytes = version_ == 3 ? bytes_read_v3(xdr) : bytes_read_v4(xdr, io_stats.bytes);
}

}  // namespace ibrelay::protocols::nfs
