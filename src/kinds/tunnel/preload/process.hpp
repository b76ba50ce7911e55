#pragma once

#include "kinds/tunnel/library/process.hpp"
#include "kinds/tunnel/preload/rdma_core.hpp"
#include "kinds/tunnel/preload/symbols.hpp"

// What the interposed functions share.

namespace ibrelay::preload {

/// Starts the tunnel if necessary, and waits for the relays' first answers. If the program may not
/// use its devices, it prints why, sets errno and returns false.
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
