#pragma once

#include <optional>
#include <string>

#include "worker/common/footprint.hpp"
#include "worker/device.hpp"

// What a device can do, found by asking it and not by trusting what it advertises.
namespace ibrelay::control {

/// Why the relay cannot use an iWARP device.
std::string iwarp_refusal(const std::string& device);

/// Whether the device cannot send so many bytes inline.
bool refuses_inline(const worker::Device& device, ibv_qp_type type, std::uint32_t size);

/// Creates and destroys a QP with these depths. If the device refuses it but takes a smaller one,
/// returns the deepest queue that it takes.
std::optional<std::uint32_t> depth_limit_below(const worker::Device& device, ibv_qp_type type,
                                               worker::Depths depths);

}  // namespace ibrelay::control
