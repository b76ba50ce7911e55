#pragma once

#include "kinds/sockets/task/rpc.hpp"

// The local replies that the relay sends on NFSv3's side channels. Each function returns nothing if
// the message is not an RPC call.
namespace ibrelay::kinds::sockets {

/// Answers as an rpcbind that lists the relay's own ports at `dialled`. The procedures that
/// register or call a program are refused. statd is listed only for a client that may take locks.
std::optional<std::string> answer_as_rpcbind(std::string_view message, const Address& dialled,
                                             bool with_statd);

/// Answers as a lock manager that denies every lock, so that the client's program gets ENOLCK. A
/// client that found no lock manager at all would wait for one forever.
std::optional<std::string> answer_without_locks(std::string_view message);

}  // namespace ibrelay::kinds::sockets
