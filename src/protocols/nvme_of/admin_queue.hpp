#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// Makes the adapter for queue 0. It lowers the limits that the controller reports to what the
/// relay has reserved, and puts the relay's addresses in the discovery log.
std::unique_ptr<Adapter> make_admin_queue(const AdapterContext& context);

}  // namespace ibrelay::protocols::nvme_of
