#pragma once

#include <cstddef>
#include <string>

namespace ibrelay::bench {

/// Takes a relay through its life on the model fabric, and prints a line of Meter::report() for
/// each operation. `protocol` is "messages" or "nfs".
void measure_operations(const std::string& protocol, std::size_t routes, std::size_t connections);

/// Does the same for a tunnel with that many processes on each side, which share the pairs evenly.
void measure_tunnel(std::size_t processes, std::size_t pairs);

/// Measures a `tcp` and a `udp` route on loopback, beside direct connections. Each line that it
/// prints is a name, and microseconds of CPU time for each operation.
void measure_sockets();

}  // namespace ibrelay::bench
