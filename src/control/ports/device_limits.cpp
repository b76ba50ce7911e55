#include "control/ports/device_limits.hpp"

#include <algorithm>

#include "ibrelay/error.hpp"

namespace ibrelay::control {
namespace {

bool takes_qp(const worker::Device& device, ibv_qp_type type, worker::Depths depths) {
  try {
    const ProtectionDomain domain(device.context.get());
    const CompletionQueue cq(device.context.get(), 1);
    const ibv_qp_cap capacity{.max_send_wr = depths.send,
                              .max_recv_wr = depths.receive,
                              .max_send_sge = 1,
                              .max_recv_sge = 1,
                              .max_inline_data = depths.inline_size};
    const QueuePair qp(
        domain, {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = capacity, .qp_type = type});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::string iwarp_refusal(const std::string& device) {
  return device +
         " is an iWARP device, which ibrelay cannot use; use InfiniBand or RoCE, which some cards "
         "offer as another mode";
}

bool refuses_inline(const worker::Device& device, ibv_qp_type type, std::uint32_t size) {
  return size != 0 && !takes_qp(device, type, {1, 1, size}) && takes_qp(device, type, {1, 1});
}

std::optional<std::uint32_t> depth_limit_below(const worker::Device& device, ibv_qp_type type,
                                               worker::Depths depths) {
  const auto takes = [&](std::uint32_t most) {
    return takes_qp(
        device, type,
        {std::min(depths.send, most), std::min(depths.receive, most), depths.inline_size});
  };
  const std::uint32_t wanted = std::max(depths.send, depths.receive);
  // A device that takes no QP at all has another fault, which may pass.
  if (takes(wanted) || !takes(1)) return std::nullopt;
  std::uint32_t taken = 1;
  for (std::uint32_t refused = wanted; refused - taken > 1;) {
    const std::uint32_t middle = taken + (refused - taken) / 2;
    (takes(middle) ? taken : refused) = middle;
  }
  // If the device now takes a depth that it refused, the cause was a temporary shortage.
  return takes(taken + 1) ? std::nullopt : std::optional(taken);
}

}  // namespace ibrelay::control
