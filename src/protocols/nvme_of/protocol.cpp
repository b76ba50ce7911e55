// NVMe over RDMA. Each queue is a connection, and queue 0 is the controller's admin queue.

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "protocols/nvme_of/admin_queue.hpp"
#include "protocols/nvme_of/format.hpp"
#include "protocols/nvme_of/queue.hpp"

namespace ibrelay::protocols::nvme_of {
namespace {

/// Extra slots are needed because a peer may refill its queue before the relay has seen the
/// completions of its own sends, which free their slots.
constexpr std::uint32_t spare_slots = 2;

Shape shape_of(std::uint32_t depth, std::uint64_t staging_size) {
  return {.request_slots = depth + spare_slots,
          .request_size = capsule_size,
          .reply_slots = depth + spare_slots,
          // A reply slot must hold a whole command for follow_up(). That costs nothing, because a
          // slot takes a cache line anyway.
          .reply_size = command::size,
          .max_requests = depth,
          .max_regions = 1,
          .staging_size = staging_size,
          // After a reset that lowers the depth, Linux keeps its old number of tags, and counts on
          // the target's lack of receives to hold back the commands that do not fit.
          .queues_excess = true,
          .sends_local_replies = true};
}

/// The admin queue stages one transfer of the largest size, plus the entry by which a read of the
/// discovery log may be widened.
std::uint64_t admin_staging(const Settings& settings) { return settings.max_io_size + entry::size; }

Demand demand(const Settings& settings) {
  return {.first = shape_of(admin_depth, admin_staging(settings)),
          .followers = settings.max_io_queues,
          .follower = shape_of(settings.max_queue_depth, settings.staging_size),
          .spare_followers = settings.spare_io_queues};
}

std::string check(const Settings& settings) {
  if (settings.max_io_queues < 1 || settings.max_io_queues > 128) {
    return "max_io_queues must be from 1 to 128";
  }
  if (settings.max_queue_depth < 4 || settings.max_queue_depth > 1024) {
    return "max_queue_depth must be from 4 to 1024 for nvme-of";
  }
  // A controller states its limit as 2 or more pages, and a descriptor's length has 24 bits.
  if (!std::has_single_bit(settings.max_io_size) || settings.max_io_size < 8 * 1024 ||
      settings.max_io_size > 8 * 1024 * 1024) {
    return "max_io_size must be a power of two from 8KiB to 8MiB";
  }
  const std::uint64_t fused_pair = std::uint64_t{2} * settings.max_io_size;
  if (settings.staging_size < fused_pair) {
    return fmt::format(
        "staging_size must be at least {}KiB for nvme-of, which is twice max_io_size; raise the "
        "one or lower the other",
        fused_pair / 1024);
  }
  return {};
}

constexpr std::array<std::byte, 4> rejection_for(Rejection reason) {
  return {std::byte{0}, std::byte{0}, static_cast<std::byte>(reason), std::byte{0}};
}

constexpr auto reject_data = rejection_for(Rejection::no_resources);

OpenResult reject(Rejection reason, const char* fault) {
  const auto rejection = rejection_for(reason);
  return {.fault = fault, .rejection = {rejection.begin(), rejection.end()}};
}

/// Returns the private data that a target would accept this request with. It is empty unless the
/// route chooses by subsystem, and so must accept the host before it has a target.
std::vector<std::byte> accept_data_for(const AdapterContext& context, Bytes request) {
  if (context.subsystems.empty()) return {};
  std::vector<std::byte> data(cm_data::size);
  cm_data::accepted_depth.set(data, cm_data::receive_depth.get(request));
  return data;
}

OpenResult open(const AdapterContext& context, Bytes private_data) {
  constexpr const char* not_nvme = "the client's private data is not that of an NVMe host";
  if (private_data.size() < cm_data::size) return reject(Rejection::length, not_nvme);
  if (cm_data::format.get(private_data) != 0) return reject(Rejection::format, not_nvme);
  const std::uint32_t depth = cm_data::send_depth_less_one.get(private_data) + 1U;
  if (depth == 1) return reject(Rejection::depth, not_nvme);

  const Settings& settings = context.settings;
  const std::uint16_t queue = cm_data::queue.get(private_data);
  if (queue == 0) {
    if (depth > admin_depth) return reject(Rejection::depth, "an NVMe admin queue is over 32 deep");
    return {.adapter = make_admin_queue(context),
            .shape = shape_of(depth, admin_staging(settings)),
            .early_accept_data = accept_data_for(context, private_data)};
  }
  if (queue > settings.max_io_queues + settings.spare_io_queues) {
    return reject(Rejection::queue, "an NVMe host asked for more queues than max_io_queues");
  }
  if (depth > settings.max_queue_depth) {
    return reject(Rejection::depth, "an NVMe host asked for a queue deeper than max_queue_depth");
  }
  // Linux adds protection information, 8 bytes to a block, on top of the largest transfer.
  const std::uint32_t max_length = settings.max_io_size + settings.max_io_size / 512 * 8;
  // Older hosts leave the controller's id zero.
  const std::uint16_t controller = cm_data::controller.get(private_data);
  return {.adapter = std::make_unique<Queue>(context, queue, max_length),
          .shape = shape_of(depth, settings.staging_size),
          .follower = true,
          .group = controller != 0 ? std::optional<std::uint32_t>(controller) : std::nullopt,
          .early_accept_data = accept_data_for(context, private_data)};
}

/// NVMe's private data has no magic number, so this requires an admin queue whose two depths agree,
/// and zeros in the reserved bytes.
bool recognises(std::span<const std::byte> private_data) {
  if (private_data.size() < cm_data::size || cm_data::format.get(private_data) != 0) return false;
  const int sends = cm_data::send_depth_less_one.get(private_data);
  const int receives = cm_data::receive_depth.get(private_data);
  return cm_data::queue.get(private_data) == 0 && sends > 0 && receives == sends + 1 &&
         std::ranges::all_of(private_data.subspan(cm_data::reserved_offset),
                             [](std::byte byte) { return byte == std::byte{0}; });
}

/// The health check opens an admin queue and sends nothing. A Connect command would create a
/// controller, which targets log.
Probe probe() {
  std::vector<std::byte> data(cm_data::size);
  cm_data::receive_depth.set(data, admin_depth);
  cm_data::send_depth_less_one.set(data, admin_depth - 1);
  return {.private_data = data};
}

}  // namespace

extern constexpr Protocol protocol{
    .name = "nvme-of",
    .default_port = default_port,
    .affinity = Affinity::preferred,
    .serves_storage = true,
    .is_checked_by_default = true,
    .identifies_clients = true,
    .defaults = {.staging_size = std::uint64_t{2} * 1024 * 1024,
                 .max_io_queues = 4,
                 .max_queue_depth = 64,
                 .max_io_size = 1024 * 1024,
                 .spare_io_queues = 124},
    .check = check,
    .demand = demand,
    .open = open,
    .recognises = recognises,
    .probe = probe,
    .reject_data = reject_data,
};

}  // namespace ibrelay::protocols::nvme_of
