#pragma once

#include <functional>
#include <optional>

#include "worker/socket_worker.hpp"

namespace ibrelay::kinds::sockets {

/// Returns the reply to one message, or nothing to ignore the message.
using RpcHandler = std::function<std::optional<std::string>(std::string_view message)>;

/// Starts an RPC server on the socket worker's thread, and returns a socket that is connected to
/// it, so that a session can forward to it as to any backend. The server ends when that socket is
/// closed. `type` is the session's socket type, SOCK_STREAM or SOCK_DGRAM. Throws Error.
os::Descriptor start_rpc_server(worker::SocketWorker& socket_worker, int type, RpcHandler handler);

}  // namespace ibrelay::kinds::sockets
