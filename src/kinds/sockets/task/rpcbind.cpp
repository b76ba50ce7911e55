#include "kinds/sockets/task/rpcbind.hpp"

#include <algorithm>
#include <utility>

namespace ibrelay::kinds::sockets {
namespace {

bool asks_for_address(const RpcCall& call) {
  return call.program == rpcbind_program.number && call.version > portmap_version &&
         (call.procedure == rpcbind_getaddr || call.procedure == rpcbind_getversaddr);
}

}  // namespace

std::optional<Address> read_getaddr_reply(std::string_view reply) {
  std::optional<XdrReader> results = results_of(reply);
  if (!results || reply.size() > max_getaddr_reply_size) return std::nullopt;
  const std::string_view text = results->opaque();
  return results->rest().empty() ? read_universal_address(text) : std::nullopt;
}

void RpcbindRewriter::on_call(std::string_view message) {
  const std::optional<RpcCall> call = read_call(message);
  if (!call) return;
  // A client may reuse an XID for another procedure, so the latest call with that XID decides.
  std::erase(xids_, call->xid);
  if (!asks_for_address(*call)) return;
  if (xids_.size() == max_lookups) xids_.erase(xids_.begin());
  xids_.push_back(call->xid);
}

std::optional<std::string> RpcbindRewriter::rewrite_reply(std::string_view message) const {
  const std::uint32_t xid = XdrReader(message).word();
  if (std::ranges::find(xids_, xid) == xids_.end()) return std::nullopt;
  const std::optional<Address> address = read_getaddr_reply(message);
  if (!address) return std::nullopt;
  return reply_header(xid) + xdr_opaque(universal_address(dialled_.with_port(address->port())));
}

void RpcbindRecords::on_calls(std::string_view bytes) {
  while (!bytes.empty()) {
    // A server may answer before the record ends, so a call counts once its header has arrived.
    calls_.read(bytes);
    rewriter_.on_call(calls_.message());
  }
}

std::string RpcbindRecords::rewrite_replies(std::string_view bytes) {
  std::string output;
  while (!bytes.empty()) {
    const std::string_view before = bytes;
    const bool is_complete = replies_.read(bytes);
    held_ += before.substr(0, before.size() - bytes.size());
    is_passing_through_ |= replies_.is_too_long() || held_.size() > max_held;
    if (is_complete && !is_passing_through_) {
      if (const auto reply = rewriter_.rewrite_reply(replies_.message())) held_ = as_record(*reply);
    }
    if (is_complete || is_passing_through_) output += std::exchange(held_, {});
    if (is_complete) is_passing_through_ = false;
  }
  return output;
}

}  // namespace ibrelay::kinds::sockets
