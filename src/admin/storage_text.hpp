#pragma once

#include <cstddef>
#include <string>

#include "admin/service.hpp"

namespace ibrelay::admin {

/// Tables of the commands since `before`: by route, and by client with the stuck and then the
/// busiest first. Empty if no route has had a storage client.
std::string storage_text(const Json& now, const Json& before, std::size_t most_clients);

}  // namespace ibrelay::admin
