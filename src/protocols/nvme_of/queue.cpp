#include "protocols/nvme_of/queue.hpp"

#include <algorithm>
#include <utility>

#include "protocols/nvme_of/format.hpp"

namespace ibrelay::protocols::nvme_of {
namespace {

/// Returns a fault or null.
const char* check_inline_data(Bytes message) {
  const std::uint64_t carried = message.size() - command::size;
  const std::uint64_t offset = command::address.get(message);
  const bool fits = offset <= carried && command::inline_length.get(message) <= carried - offset;
  return fits ? nullptr : "an NVMe command's inline data runs past the end of its capsule";
}

Operation operation_of(std::uint8_t opcode) {
  static constexpr std::array by_opcode{Operation::flush, Operation::write, Operation::read};
  return opcode < by_opcode.size() ? by_opcode[opcode] : Operation::other;
}

bool allows(const std::vector<std::string>& names, std::string_view name) {
  return names.empty() || std::ranges::find(names, name) != names.end();
}

/// Returns a Connect's data, whether staged or inline. on_request() has checked its bounds.
Bytes data_of(Bytes message, std::span<const Bytes> staged) {
  if (!staged.empty()) return staged[0];
  if (command::descriptor_type.get(message) != command::inline_data) return {};
  return message.subspan(command::size + command::address.get(message),
                         command::inline_length.get(message));
}

}  // namespace

bool is_offered(std::string_view subsystem, const AdapterContext& context) {
  return subsystem == connect_data::discovery_subsystem ||
         (allows(context.access.subsystems, subsystem) && allows(context.subsystems, subsystem));
}

Queue::Queue(AdapterContext context, std::uint16_t number, std::uint32_t max_length)
    : max_length_(max_length),
      number_(number),
      checks_connects_(context.access != Access() || !context.subsystems.empty()),
      context_(std::move(context)) {}

const char* Queue::on_accept(Bytes private_data) {
  const bool valid = private_data.size() >= cm_data::size && cm_data::format.get(private_data) == 0;
  return valid ? nullptr : "the backend's private data is not that of an NVMe target";
}

Request Queue::on_request(Bytes message, std::span<Region> regions) {
  if (message.size() < command::size) return {.fault = "an NVMe command is under 64 bytes long"};
  const int fused = command::flags.get(message) & 3;
  if (pair_open_) [[unlikely]] {
    if (fused != command::second_of_pair)
      return {.fault = "the first of two fused NVMe commands is not followed by the second"};
  }
  pair_open_ = fused == command::first_of_pair;
  const std::uint8_t opcode = command::opcode.get(message);
  const Operation operation = operation_of(opcode);
  const std::uint8_t type = command::descriptor_type.get(message);
  int transfer = opcode & 3;
  bool is_first_connect = false;
  if (opcode == command::fabrics) [[unlikely]] {
    transfer = command::fabrics_type.get(message) & 3;
    if (command::fabrics_type.get(message) == command::connect) {
      is_first_connect = !std::exchange(has_sent_connect_, true);
      if (!is_first_connect && checks_connects_) {
        return {.fault = "an NVMe host sent a second Connect on one queue"};
      }
    }
  }

  std::uint32_t bytes = 0;
  std::uint32_t region_count = 0;
  if (type == command::keyed_invalidate || type == command::keyed) {
    // The length has 24 bits, and one load of 32 is cheaper than three of 8.
    bytes = command::inline_length.get(message) & 0xffffff;
    region_count = bytes != 0;
    if (transfer == command::both_ways && bytes != 0)
      return {.fault = "an NVMe command moves data both ways"};
    if (bytes > max_length_) return {.fault = "an NVMe command moves more than max_io_size"};
    regions[0] = {command::address.get(message), command::key.get(message), bytes,
                  transfer == command::to_target, type == command::keyed_invalidate};
    // The target must not invalidate the staging key. The relay invalidates the host's key.
    command::descriptor_type.set(message, command::keyed);
  } else if (type == command::inline_data) {
    if (const char* fault = check_inline_data(message)) return {.fault = fault};
    bytes = command::inline_length.get(message);
    regions[0] = {};
  } else {
    return {.fault = "an NVMe command's data descriptor is neither keyed nor inline"};
  }
  return {.action = Request::Action::track,
          .fused_with_next = fused == command::first_of_pair,
          // Only a Read is sure to fill its buffer. On an admin queue, that opcode is Get Log Page.
          .zero_fill = number_ == 0 || opcode != command::read,
          .inspect = is_first_connect,
          .id = command::id.get(message),
          .region_count = region_count,
          .io_stats = {.operation = operation, .bytes = bytes}};
}

void Queue::rewrite(Bytes message, std::span<const Region> staged) {
  command::address.set(message, staged[0].address);
  command::key.set(message, staged[0].key);
}

std::uint32_t Queue::inspect(Bytes message, std::span<const Bytes> staged, AdapterEvents& events) {
  Identity identity{.queue = number_};
  if (const Bytes data = data_of(message, staged); data.size() >= connect_data::size) {
    identity.host = connect_data::host.get(data);
    identity.subsystem = connect_data::subsystem.get(data);
    if (number_ != 0) identity.group = connect_data::controller.get(data);
  }
  is_discovery_ = identity.is_discovery = identity.subsystem == connect_data::discovery_subsystem;
  const char* const denial = denial_of(identity);
  events.identify(std::move(identity), denial);
  return denial != nullptr ? refuse(message, completion::invalid_host | completion::do_not_retry)
                           : 0;
}

const char* Queue::denial_of(const Identity& identity) const {
  if (!allows(context_.access.hosts, identity.host)) return "allow_hosts does not list the host";
  if (is_offered(identity.subsystem, context_)) return nullptr;
  return allows(context_.subsystems, identity.subsystem)
             ? "allow_subsystems does not list the subsystem"
             : "no backend lists the subsystem";
}

std::uint32_t Queue::decline(Bytes message) { return refuse(message, completion::busy); }

/// Overwrites a Connect with a completion that fails it. Returns the completion's length.
std::uint32_t Queue::refuse(Bytes message, std::uint16_t status) const {
  const std::uint16_t id = command::id.get(message);
  std::ranges::fill(message.first(completion::size), std::byte{0});
  completion::queue.set(message, number_);
  completion::id.set(message, id);
  completion::status.set(message, status);
  return completion::size;
}

Reply Queue::on_reply(Bytes message) {
  if (message.size() != completion::size) {
    return {.fault = "an NVMe completion is not 16 bytes long"};
  }
  return {.action = succeeded(message) ? Reply::Action::push_all : Reply::Action::finish,
          .id = completion::id.get(message)};
}

const char* Queue::finish(Bytes message, const Pending& pending, AdapterEvents& /*notices*/) {
  // A completion has no byte count: the target wrote everything or nothing.
  if (!succeeded(message)) [[unlikely]] {
    pending.io_stats.failed = true;
  } else if (!pending.regions.empty() && !pending.regions[0].pull) {
    pending.push_lengths[0] = pending.regions[0].length;
  }
  return nullptr;
}

}  // namespace ibrelay::protocols::nvme_of
