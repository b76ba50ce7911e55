// iSCSI over RDMA (iSER). A session is one connection. Each SCSI command names at most one buffer,
// which the target reads or writes before it responds.

#include "protocols/protocol.hpp"

#include <algorithm>

#include "protocols/iser/format.hpp"
#include "protocols/iser/negotiation.hpp"
#include "protocols/iser/probe.hpp"
#include "protocols/iser/scsi.hpp"
#include "protocols/iser/tasks.hpp"

namespace ibrelay::protocols::iser {
namespace {

/// Linux's largest command, unless ib_iser is given another max_sectors.
constexpr std::uint64_t linux_max_transfer = std::uint64_t{512} * 1024;
/// Extra slots for pings and asynchronous messages, which are not tracked.
constexpr std::uint32_t spare_slots = 4;

bool has_type(Bytes message, header::Type type) {
  return header::flags.within(message) && (header::flags.get(message) & 0xf0) == type;
}

const char* check_framing(Bytes message) {
  if (message.size() < pdu::size || !has_type(message, header::control)) {
    return "a message is not an iSER header and an iSCSI PDU";
  }
  const bool fits = data_offset(message) + pdu::data_length.get(message) <= message.size();
  return fits ? nullptr : "an iSCSI PDU's data runs past the end of its message";
}

/// Removes the initiator's keys from the iSER header, so that the target sees only the staging key.
void clear_keys(Bytes message) {
  std::ranges::fill(message.first(header::size), std::byte{0});
  header::flags.set(message, header::control);
}

class Session final : public Adapter {
 public:
  Session(const AdapterContext& context, bool invalidates)
      : tasks_(context.settings.max_queue_depth),
        negotiation_(context),
        staging_size_(context.settings.staging_size),
        invalidates_(invalidates) {}

  const char* on_accept(Bytes private_data) override {
    if (private_data.size() < cm_data::size ||
        (cm_data::flags.get(private_data) & cm_data::virtual_addresses) == 0) {
      return "the backend's private data is not that of an iSER target that uses virtual addresses";
    }
    cm_data::flags.set(private_data,
                       cm_data::virtual_addresses | (invalidates_ ? 0 : cm_data::no_invalidation));
    return nullptr;
  }

  Request on_request(Bytes message, std::span<Region> regions) override {
    if (has_type(message, header::hello)) return {.action = Request::Action::forward};
    if (const char* fault = check_framing(message)) return {.fault = fault};
    const bool is_command = opcode_of(message) == pdu::command;
    Request request = is_command ? on_command(message, regions[0]) : Request{};
    clear_keys(message);
    if (!is_command) request = on_control(message);
    if (request.action != Request::Action::track) return request;

    const std::optional<std::size_t> entry = tasks_.begin(message);
    if (!entry) return {.fault = "the iSCSI initiator went beyond its command window"};
    request.id = pdu::tag.get(message);
    request.request_context = {*entry};
    return request;
  }

  void rewrite(Bytes message, std::span<const Region> staged) override {
    const Region& copy = staged[0];
    header::flags.set(message, std::uint8_t{header::control} |
                                   (copy.pull ? header::has_write_key : header::has_read_key));
    (copy.pull ? header::write_key : header::read_key).set(message, copy.key);
    (copy.pull ? header::write_address : header::read_address).set(message, copy.address);
  }

  Reply on_reply(Bytes message) override {
    if (has_type(message, header::hello_reply)) return {.action = Reply::Action::forward};
    if (const char* fault = check_framing(message)) return {.fault = fault};
    const Reply answer{.action = Reply::Action::finish, .id = pdu::tag.get(message)};
    switch (opcode_of(message)) {
      case pdu::response_bit | pdu::command:
      case pdu::response_bit | pdu::task_management:
      case pdu::response_bit | pdu::logout: return answer;
      case pdu::response_bit | pdu::login:
      case pdu::response_bit | pdu::text: return edited(answer, negotiation_.edit_reply(message));
      case pdu::response_bit | pdu::nop:
        if (tasks_.has(answer.id)) return answer;
        [[fallthrough]];
      case pdu::async_message:
      case pdu::reject: tasks_.narrow_window(message); return {.action = Reply::Action::forward};
      default: return {.fault = "the target sent an iSCSI PDU that iSER does not use"};
    }
  }

  const char* finish(Bytes message, const Pending& pending, AdapterEvents& events) override {
    const Task task = tasks_.end(pending.request_context[0]);
    if (opcode_of(message) != (task.opcode | pdu::response_bit)) {
      return "an iSCSI response is of another kind than its request";
    }
    if (task.opcode == pdu::command) {
      finish_command(message, pending);
    } else if (task.opcode == pdu::login || task.opcode == pdu::text) {
      pending.io_stats.failed =
          task.opcode == pdu::login && response::login_status.get(message) > response::redirected;
      negotiation_.report(events);
    } else if (task.opcode == pdu::task_management && response::outcome.get(message) == 0) {
      tasks_.end_aborted(task, events);
    }
    tasks_.narrow_window(message);
    return nullptr;
  }

 private:
  template <typename Result>
  static Result edited(Result result, const Negotiation::Edited& edit) {
    if (edit.fault != nullptr) return {.fault = edit.fault};
    result.replacement = edit.message;
    return result;
  }

  Request on_command(Bytes message, Region& region) const {
    if (const char* fault = read_buffer(message, region)) return {.fault = fault};
    if (region.length > staging_size_) {
      return {.fault =
                  "a SCSI command moves more than staging_size; raise that, or lower the "
                  "initiator's max_sectors"};
    }
    region.invalidate = invalidates_;
    const Operation operation = operation_of(message);
    return {.action = Request::Action::track,
            // Some targets return less than the buffer holds, and report no residual.
            .zero_fill = operation != Operation::read,
            .region_count = region.length != 0 ? 1U : 0U,
            .io_stats = {.operation = operation, .bytes = request::transfer_length.get(message)}};
  }

  Request on_control(Bytes message) {
    const Request tracked{.action = Request::Action::track};
    switch (opcode_of(message)) {
      case pdu::nop:
        // A ping must not wait behind commands, or the initiator would give up on a busy target.
        if ((pdu::opcode.get(message) & pdu::immediate_bit) != 0 ||
            pdu::tag.get(message) == pdu::no_tag) {
          return {.action = Request::Action::forward};
        }
        [[fallthrough]];
      case pdu::task_management:
      case pdu::logout: return tracked;
      case pdu::login:
      case pdu::text: return edited(tracked, negotiation_.edit_request(message));
      case pdu::data_out: return {.fault = "the initiator sent Data-Out, despite InitialR2T=Yes"};
      default: return {.fault = "the initiator sent an iSCSI PDU that iSER does not use"};
    }
  }

  static void finish_command(Bytes message, const Pending& pending) {
    pending.io_stats.failed = !succeeded(message);
    pending.io_stats.bytes = bytes_returned(message, pending.io_stats.bytes);
    if (!pending.regions.empty() && !pending.regions[0].pull) {
      pending.push_lengths[0] = pending.io_stats.bytes;
    }
  }

  Tasks tasks_;
  Negotiation negotiation_;
  std::uint64_t staging_size_;
  /// The initiator lets a response invalidate its command's key.
  bool invalidates_;
};

std::string check(const Settings& settings) {
  if (settings.max_queue_depth < 1 || settings.max_queue_depth > 1024) {
    return "max_queue_depth must be from 1 to 1024 for iser";
  }
  if (settings.staging_size < linux_max_transfer) {
    return "staging_size must be at least 512KiB for iser, to hold Linux's largest command";
  }
  return {};
}

Demand demand(const Settings& settings) {
  const std::uint32_t requests = settings.max_queue_depth + Tasks::max_immediate;
  return {.first = {.request_slots = requests + spare_slots,
                    .request_size = pdu::max_size,
                    .reply_slots = requests + spare_slots,
                    .reply_size = pdu::max_size,
                    .max_requests = requests,
                    .max_regions = 1,
                    .staging_size = settings.staging_size,
                    // Commands are numbered, and an abort must arrive after the command that it
                    // aborts.
                    .max_overtakes = 0}};
}

OpenResult open(const AdapterContext& context, Bytes private_data) {
  if (private_data.size() < cm_data::size ||
      (cm_data::flags.get(private_data) & cm_data::virtual_addresses) == 0) {
    return {.fault =
                "the client's private data is not that of an iSER initiator that uses virtual "
                "addresses"};
  }
  const bool invalidates = (cm_data::flags.get(private_data) & cm_data::no_invalidation) == 0;
  // The target must not invalidate the staging key. The relay invalidates the initiator's keys.
  cm_data::flags.set(private_data, cm_data::virtual_addresses | cm_data::no_invalidation);
  return {.adapter = std::make_unique<Session>(context, invalidates),
          .shape = demand(context.settings).first};
}

}  // namespace

extern constexpr Protocol protocol{
    .name = "iser",
    .default_port = default_port,
    // A client must not fail over, because two targets may have the same name and different disks.
    .affinity = Affinity::strict,
    .serves_storage = true,
    .defaults = {.staging_size = std::uint64_t{4} * 1024 * 1024, .max_queue_depth = 64},
    .check = check,
    .demand = demand,
    .open = open,
    .probe = probe,
};

}  // namespace ibrelay::protocols::iser
