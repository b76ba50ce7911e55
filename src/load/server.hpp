#pragma once

#include <functional>

#include "ibrelay/address.hpp"
#include "load/session.hpp"
#include "log/log.hpp"

namespace ibrelay::load {

/// Serves any number of clients until `should_stop`. A bad client loses only its own connection.
void serve(const Address& address, const Resources& resources, log::Log& log,
           const std::function<bool()>& should_stop);

}  // namespace ibrelay::load
