#pragma once

#include "config/config.hpp"

namespace ibrelay::kinds::staged {

/// Returns the error for a route whose backends need lists of `clients` and have none. It includes
/// lists to paste into `leader`, which is the route itself or the one that it is tied to.
std::string explain_missing_lists(const config::Route& route, const config::Route& leader);

}  // namespace ibrelay::kinds::staged
