#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::iser {

/// Logs in to a discovery session. A connect alone would fill LIO's log, and hold up other logins.
Probe probe();

}  // namespace ibrelay::protocols::iser
