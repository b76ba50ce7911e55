#pragma once

#include <functional>

#include "base/log/log.hpp"
#include "ibrelay/address.hpp"
#include "tools/load/session.hpp"

namespace ibrelay::load {

/// Serves any number of clients until `should_stop`. A bad client loses only its own connection.
void serve(const Address& address, const Resources& resources, log::Log& log,
           const std::function<bool()>& should_stop);

}  // namespace ibrelay::load
