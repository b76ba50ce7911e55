#pragma once

#include "base/os/address_watch.hpp"
#include "fabric/topology.hpp"

namespace ibrelay::model {

/// An AddressWatch that hears of the host's removed addresses in the kernel's own format. Reset
/// `host.on_address_removed` to close the sending end.
os::AddressWatch watch_addresses_of(Host& host);

}  // namespace ibrelay::model
