#pragma once

#include "kinds/tunnel/library/process.hpp"

// What the interposers share.

/// The definition that `name` would have without this library.
#define IBRELAY_REAL(name)                                                                        \
  ([] {                                                                                           \
    static const auto found = reinterpret_cast<decltype(&(name))>(ibrelay::preload::next(#name)); \
    return found;                                                                                 \
  }())

namespace ibrelay::preload {

void* next(const char* name);

/// Starts the tunnel if need be, and waits until a relay has welcomed this process. Returns false,
/// with errno set and the user told why, if none has.
bool start();
/// The tunnel, even for a call of the library's own. Null before start().
host::Process* running();

/// The tunnel for a call of the program. Null if the call is to be passed straight on.
inline host::Process* tunnel() { return host::Inside::now() ? nullptr : running(); }

/// Tells the user that a call cannot be carried, and sets errno.
std::nullptr_t refuse(const std::string& what);

/// libibverbs has one way of registering call another, which must not make a second shadow.
template <typename Register>
ibv_mr* register_with_shadow(const host::Registration& registration, Register real) {
  host::Process* const process = tunnel();
  const host::Inside inside;
  return process != nullptr ? process->devices.add(real(), registration) : real();
}

}  // namespace ibrelay::preload
