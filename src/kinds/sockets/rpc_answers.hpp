#pragma once

#include "kinds/sockets/rpc.hpp"

// What the relay itself answers on NFSv3's side channels. Each function gives no reply to a message
// that is no call.
namespace ibrelay::kinds::sockets {

/// As an rpcbind that lists the relay's own ports at `dialled`. It has no procedure that registers
/// a program or calls one. statd is listed only for a client that may lock.
std::optional<std::string> answer_as_rpcbind(std::string_view message, const Address& dialled,
                                             bool with_statd);

/// As a lock manager that has no locks to give, so that a client's program gets ENOLCK. A client
/// that finds no lock manager at all waits for one without end.
std::optional<std::string> answer_without_locks(std::string_view message);

}  // namespace ibrelay::kinds::sockets
