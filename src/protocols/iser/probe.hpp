#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::iser {

/// The health check logs in to a discovery session. Connecting without a login would fill LIO's
/// log, and delay other logins.
Probe probe();

}  // namespace ibrelay::protocols::iser
