#include "protocols/nvme_of/admin_queue.hpp"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "protocols/nvme_of/discovery_log.hpp"
#include "protocols/nvme_of/queue.hpp"

namespace ibrelay::protocols::nvme_of {
namespace {

/// What has to be done with the reply to an admin command.
enum class Patch : std::uint8_t {
  none,
  record_controller_id,
  lower_depth,
  lower_queue_counts,
  lower_identify_data,
  rewrite_discovery,
};

/// What the adapter keeps from an admin command until its completion.
struct AdminRequest {
  /// The part of the discovery log that the host asked for.
  std::uint64_t log_offset = 0;
  std::uint32_t wanted_length = 0;
  Patch patch = Patch::none;
  /// For lower_queue_counts: whether the host asked for queues, and for how many.
  bool sets_queues = false;
  std::uint16_t wanted_queues_less_one = 0;
};

Patch patch_for(Bytes message) {
  const std::uint8_t subject = command::subject.get(message);
  switch (command::opcode.get(message)) {
    case command::fabrics:
      if (command::fabrics_type.get(message) == command::connect)
        return Patch::record_controller_id;
      // Property 0 is the controller's capabilities.
      return command::fabrics_type.get(message) == command::get_property &&
                     command::property.get(message) == 0
                 ? Patch::lower_depth
                 : Patch::none;
    case command::get_features:
      // Option 3 asks whether the feature can be changed or saved, not for its value.
      if ((command::subject_options.get(message) & 7) == 3) return Patch::none;
      [[fallthrough]];
    case command::set_features:
      return subject == command::queue_counts ? Patch::lower_queue_counts : Patch::none;
    case command::identify:
      return subject == command::controller ? Patch::lower_identify_data : Patch::none;
    case command::get_log:
      return subject == command::discovery_log ? Patch::rewrite_discovery : Patch::none;
    default: return Patch::none;
  }
}

class AdminQueue final : public Queue {
 public:
  explicit AdminQueue(const AdapterContext& context)
      : Queue(context, 0, context.settings.max_io_size) {}

  void allow_spare_followers(std::uint32_t count) override { spare_queues_ = count; }

  Request on_request(Bytes message, std::span<Region> regions) override {
    Request request = Queue::on_request(message, regions);
    if (request.action == Request::Action::fail) return request;
    AdminRequest request_context{.patch = patch_for(message)};
    request_context.sets_queues = command::opcode.get(message) == command::set_features;
    request_context.wanted_queues_less_one = command::queues_less_one.get(message);
    if (request_context.patch == Patch::lower_identify_data && regions[0].length < identity::size) {
      return {.fault = "an NVMe Identify command has no buffer of 4096 bytes"};
    }
    if (request_context.patch == Patch::rewrite_discovery) {
      request_context.wanted_length = regions[0].length;
      const char* fault = discovery_.redirect(message, regions[0], request_context.log_offset);
      if (fault != nullptr) return {.fault = fault};
    }
    // Some targets leave the end of a buffer unwritten when a structure is shorter.
    request.zero_fill = true;
    const std::uint8_t opcode = command::opcode.get(message);
    request.background = opcode == command::keep_alive || opcode == command::await_event;
    request.io_stats.operation = Operation::other;
    request.request_context = std::bit_cast<RequestContext>(request_context);
    return request;
  }

  void rewrite(Bytes message, std::span<const Region> staged) override {
    Queue::rewrite(message, staged);
    if (patch_for(message) == Patch::rewrite_discovery) discovery_.on_staged(message);
  }

  Reply on_reply(Bytes message) override {
    Reply reply = Queue::on_reply(message);
    if (reply.action == Reply::Action::fail) return reply;
    // A success may need editing too.
    reply.action = discovery_.awaits(completion::id.get(message)) ? Reply::Action::follow_up
                                                                  : Reply::Action::finish;
    return reply;
  }

  std::uint32_t follow_up(Bytes slot, std::span<const Bytes> staged) override {
    return discovery_.follow_up(slot, staged[0]);
  }

  const char* finish(Bytes message, const Pending& pending, AdapterEvents& events) override {
    Queue::finish(message, pending, events);
    if (!succeeded(message)) return nullptr;
    const auto request_context = std::bit_cast<AdminRequest>(pending.request_context);
    switch (request_context.patch) {
      case Patch::none: break;
      case Patch::record_controller_id: record_controller_id(message, events); break;
      case Patch::lower_depth: lower_depth(message); break;
      case Patch::lower_queue_counts: lower_queue_counts(message, request_context, events); break;
      case Patch::lower_identify_data: return lower_identify_data(pending.staged[0], events);
      case Patch::rewrite_discovery:
        discovery_.edit_for_host(pending.staged[0], request_context.log_offset,
                                 request_context.wanted_length, events);
        pending.push_lengths[0] = request_context.wanted_length;
        break;
    }
    return nullptr;
  }

 private:
  [[nodiscard]] const Settings& settings() const { return context().settings; }

  void record_controller_id(Bytes reply, AdapterEvents& events) {
    if (std::exchange(connected_, true)) return;
    events.set_group_id(completion::controller.get(reply));
    if (is_discovery()) expect_no_io_queues(events);
  }

  void expect_no_io_queues(AdapterEvents& events) {
    if (!std::exchange(followers_released_, true)) events.release_followers();
  }

  void lower_depth(Bytes reply) {
    completion::depth_less_one.cap(reply,
                                   static_cast<std::uint16_t>(settings().max_queue_depth - 1));
    page_shift_ = 12 + (completion::page_sizes.get(reply) & 0x0f);
  }

  void lower_queue_counts(Bytes reply, const AdminRequest& request_context, AdapterEvents& events) {
    const std::uint32_t reserved = settings().max_io_queues;
    const std::uint32_t offered = completion::submission_queues_less_one.get(reply) + 1U;
    const std::uint32_t wanted =
        request_context.sets_queues ? std::min(request_context.wanted_queues_less_one + 1U, offered)
                                    : 0;
    if (request_context.sets_queues && wanted < reserved + spare_queues_ && spare_queues_ != 0) {
      spare_queues_ = wanted - std::min(wanted, reserved);
      events.limit_spare_followers(spare_queues_);
    }
    const auto limit = static_cast<std::uint16_t>(reserved + spare_queues_ - 1);
    if (wanted > limit + 1U && settings().spare_io_queues != 0) {
      if (spare_queues_ < settings().spare_io_queues) {
        events.warn_once(
            "an NVMe host got fewer I/O queues than it asked for, since the relay had no room to "
            "spare; set max_io_queues to reserve them for every host");
      }
    } else if (wanted > limit + 1U) {
      events.warn_once(fmt::format(
          "an NVMe host asked for more I/O queues than max_io_queues, and got {}; Linux then drops "
          "its poll and write queues first, and SPDK cannot open a queue for each core; raise "
          "max_io_queues if hosts need those",
          settings().max_io_queues));
    }
    completion::submission_queues_less_one.cap(reply, limit);
    completion::completion_queues_less_one.cap(reply, limit);
  }

  const char* lower_identify_data(Bytes data, AdapterEvents& events) {
    const int limit = std::countr_zero(settings().max_io_size) - page_shift_;
    if (limit < 1) return "max_io_size is under two of the NVMe target's pages; raise it";
    const std::uint8_t offered = identity::max_transfer.get(data);
    if (offered == 0 || offered > limit) {
      identity::max_transfer.set(data, static_cast<std::uint8_t>(limit));
    }
    identity::max_commands.cap(data, static_cast<std::uint16_t>(settings().max_queue_depth));
    identity::capsule_size.cap(data, capsule_size / 16);
    identity::max_descriptors.set(data, 1);

    const std::uint8_t type = identity::controller_type.get(data);
    if (type == identity::discovery || type == identity::administrative) {
      expect_no_io_queues(events);
    }
    return nullptr;
  }

  DiscoveryLog discovery_{context()};
  std::uint32_t spare_queues_ = 0;
  int page_shift_ = 12;
  bool connected_ = false;
  bool followers_released_ = false;
};

}  // namespace

std::unique_ptr<Adapter> make_admin_queue(const AdapterContext& context) {
  return std::make_unique<AdminQueue>(context);
}

}  // namespace ibrelay::protocols::nvme_of
