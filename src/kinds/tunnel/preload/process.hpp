#pragma once

#include "kinds/tunnel/library/process.hpp"

// What the interposed functions share.

/// The definition that `name` would have without this library.
#define IBRELAY_REAL(name)                                                                        \
  ([] {                                                                                           \
    static const auto found = reinterpret_cast<decltype(&(name))>(ibrelay::preload::next(#name)); \
    return found;                                                                                 \
  }())

namespace ibrelay::preload {

void* next(const char* name);

/// Starts the tunnel if necessary, and waits until a relay has accepted this process. If none does,
/// it prints why, sets errno and returns false.
bool start();
/// The tunnel, even for a call of the library's own. Null before start().
host::Process* running();

/// The tunnel for a call of the program. Null if the call is to be passed straight on.
inline host::Process* tunnel() { return host::InternalCall::is_active() ? nullptr : running(); }

/// Warns that the tunnel does not support `what`, and sets errno.
std::nullptr_t fail_unsupported(const std::string& what);

/// Registers memory by calling `real`, and adds the shadow MR. `real` runs as an internal call,
/// since libibverbs implements some registration functions with others, which would add a second
/// shadow.
template <typename Register>
ibv_mr* register_with_shadow(const host::Registration& registration, Register real) {
  host::Process* const process = tunnel();
  const host::InternalCall internal;
  return process != nullptr ? process->devices.add(real(), registration) : real();
}

}  // namespace ibrelay::preload
