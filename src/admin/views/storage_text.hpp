#pragma once

#include <cstddef>
#include <string>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// Renders the storage commands since `before`, in one table by route and one by client. Stalled
/// clients come first, and then the busiest. Empty if no route has had a storage client.
std::string storage_text(const Json& now, const Json& before, std::size_t max_clients);

}  // namespace ibrelay::admin
