#include "kinds/sockets/rpc_answers.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <vector>

namespace ibrelay::kinds::sockets {
namespace {

constexpr std::uint32_t null_procedure = 0;

std::string list_mappings(const std::vector<RpcProgram>& programs) {
  std::string list;
  for (const RpcProgram& program : programs) {
    for (const std::uint32_t transport : {IPPROTO_TCP, IPPROTO_UDP}) {
      list += xdr_words({1, program.number, program.version, transport, program.port});
    }
  }
  return list + xdr_words({0});
}

}  // namespace

std::optional<std::string> answer_as_rpcbind(std::string_view message, const Address& dialled,
                                             bool with_statd) {
  constexpr std::uint32_t dump = 4;
  std::optional<RpcCall> call = read_call(message);
  if (!call) return std::nullopt;
  if (call->program != rpcbind_program.number) {
    return reply_header(call->xid, AcceptStatus::program_unavailable);
  }
  std::vector programs{rpcbind_program, mountd_program, lockd_program};
  if (with_statd) programs.push_back(statd_program);
  const bool is_portmap = call->version == portmap_version;
  const std::string header = reply_header(call->xid);
  if (call->procedure == null_procedure) return header;
  if (call->procedure == dump && is_portmap) return header + list_mappings(programs);
  if (call->procedure != rpcbind_getaddr && call->procedure != rpcbind_getversaddr) {
    return reply_header(call->xid, AcceptStatus::procedure_unavailable);
  }
  const auto found = std::ranges::find(programs, call->arguments.word(), &RpcProgram::number);
  const std::uint16_t port = found != programs.end() ? found->port : 0;
  if (is_portmap) return header + xdr_words({port});
  return header + xdr_opaque(port != 0 ? universal_address(dialled.with_port(port)) : "");
}

std::optional<std::string> answer_without_locks(std::string_view message) {
  enum Procedure : std::uint8_t {
    test = 1,
    lock = 2,
    cancel = 3,
    unlock = 4,
    unmonitored_lock = 22
  };
  enum Status : std::uint8_t { granted = 0, no_locks = 2 };
  std::optional<RpcCall> call = read_call(message);
  if (!call) return std::nullopt;
  if (call->program != lockd_program.number) {
    return reply_header(call->xid, AcceptStatus::program_unavailable);
  }
  const auto answer = [&call](Status status) {
    const std::string_view cookie = call->arguments.opaque();
    if (!call->arguments.ok()) return reply_header(call->xid, AcceptStatus::garbage_arguments);
    return reply_header(call->xid) + xdr_opaque(cookie) + xdr_words({status});
  };
  switch (call->procedure) {
    case null_procedure: return reply_header(call->xid);
    case test:
    case lock:
    case unmonitored_lock: return answer(no_locks);
    // A client cancels or unlocks after a failed lock, and that must succeed.
    case cancel:
    case unlock: return answer(granted);
    default: return reply_header(call->xid, AcceptStatus::procedure_unavailable);
  }
}

}  // namespace ibrelay::kinds::sockets
