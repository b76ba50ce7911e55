#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// The adapter of queue 0. It makes the controller look no larger than what admission reserved for
/// it, and makes the discovery log lead through the relay.
std::unique_ptr<Adapter> make_admin_queue(const Surroundings& surroundings);

}  // namespace ibrelay::protocols::nvme_of
