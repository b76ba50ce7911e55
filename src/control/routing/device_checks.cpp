#include "control/routing/device_checks.hpp"

#include <fmt/core.h>

#include "control/ports/device_limits.hpp"
#include "control/routing/route_kind.hpp"

namespace ibrelay::control {

std::string DeviceChecks::unsupported_reason(const worker::Device& device,
                                             const config::Route& route) {
  if (device.is_iwarp()) return iwarp_refusal(device.name);
  const auto [type, depths] = kind_of(route).largest_qp(route);
  if (refuses_inline(device, type, depths.inline_size)) {
    return fmt::format("{} cannot send {} bytes inline; lower max_inline_size", device.name,
                       depths.inline_size);
  }
  const auto [entry, is_new] = depth_limits_.try_emplace(
      QpSize(device.name, type, depths.send, depths.receive, depths.inline_size));
  std::optional<std::uint32_t>& limit = entry->second;
  if (is_new) limit = depth_limit_below(device, type, depths);
  if (!limit) return {};
  return fmt::format("it needs work queues of {} entries, and {} takes at most {}; lower {}",
                     std::max(depths.send, depths.receive), device.name, *limit,
                     kind_of(route).wording().depth_keys);
}

}  // namespace ibrelay::control
