#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "worker/datagram/datagram_lane.hpp"

// The pcap format, with InfiniBand frames. A receiver sees only a datagram's GRH and payload, so
// the other headers are rebuilt from its completion, and the checksums are zero.
namespace ibrelay::control {

using PcapBytes = std::vector<std::uint8_t>;

PcapBytes pcap_file_header();
PcapBytes pcap_record(const worker::Captured& datagram, std::chrono::system_clock::time_point time);

}  // namespace ibrelay::control
