// NVMe over RDMA. Each queue is a connection, and queue 0 is the controller's admin queue. The
// layouts are those of Linux's include/linux/nvme.h and nvme-rdma.h.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <set>
#include <utility>

#include "protocols/protocol.hpp"
#include "protocols/wire.hpp"

namespace ibrelay::protocols::nvme_of {
namespace {

using U8 = LittleEndian<std::uint8_t>;
using U16 = LittleEndian<std::uint16_t>;
using U32 = LittleEndian<std::uint32_t>;
using U64 = LittleEndian<std::uint64_t>;

/// ASCII at a fixed place, padded with spaces or zeros.
struct Text {
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::string_view get(Bytes bytes) const {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()) + offset, size);
    return text.substr(0, text.find_first_of(std::string_view(" \0", 2)));
  }
  void set(Bytes bytes, std::string_view text) const {
    std::memset(bytes.data() + offset, 0, size);
    text.copy(reinterpret_cast<char*>(bytes.data()) + offset, size);
  }
};

/// The private data of a connect request. That of an accept or a reject starts with `format` too.
namespace cm_data {
constexpr U16 format{0};
constexpr U16 queue{2};
constexpr U16 receive_depth{4};
constexpr U16 send_depth_less_one{6};
constexpr U16 controller{8};
constexpr std::size_t reserved_offset = 10;
constexpr std::size_t size = 32;
}  // namespace cm_data

enum class Rejection : std::uint8_t { length = 1, format, queue, depth, no_resources = 6 };

namespace command {
constexpr U8 opcode{0};
constexpr U8 flags{1};
constexpr U16 id{2};
constexpr U8 fabrics_type{4};
constexpr U64 address{24};
constexpr U32 inline_length{32};
constexpr LittleEndian<std::uint32_t, 3> length{32};
constexpr U32 key{35};
constexpr U8 descriptor_type{39};
/// Which log, feature or Identify structure is meant.
constexpr U8 subject{40};
constexpr U8 subject_options{41};
constexpr U32 log_words_less_one{42};
constexpr U32 property{44};
constexpr U16 queues_less_one{44};
constexpr U64 log_offset{48};
constexpr U8 log_offset_type{58};
constexpr std::uint32_t size = 64;

enum Opcode : std::uint8_t {
  get_log = 0x02,
  identify = 0x06,
  set_features = 0x09,
  get_features = 0x0a,
  await_event = 0x0c,
  keep_alive = 0x18,
  fabrics = 0x7f,
};
enum FabricsType : std::uint8_t { connect = 0x01, get_property = 0x04 };
enum Subject : std::uint8_t { controller = 0x01, queue_counts = 0x07, discovery_log = 0x70 };
enum Descriptor : std::uint8_t { inline_data = 0x01, keyed = 0x40, keyed_invalidate = 0x4f };
/// The low two bits of an opcode or fabrics type.
enum Transfer : std::uint8_t { to_target = 1, both_ways = 3 };
/// The low two bits of the flags.
enum Fused : std::uint8_t { first_of_pair = 1, second_of_pair = 2 };
}  // namespace command

namespace completion {
constexpr U16 controller{0};
constexpr U16 submission_queues_less_one{0};
constexpr U16 completion_queues_less_one{2};
constexpr U16 depth_less_one{0};
constexpr U8 page_sizes{6};
constexpr U16 id{12};
constexpr U16 status{14};
constexpr std::uint32_t size = 16;

constexpr std::uint16_t failure_bits = 0x0ffe;
}  // namespace completion

namespace connect_data {
constexpr Text subsystem{256, 256};
constexpr std::size_t size = 1024;

constexpr std::string_view discovery_subsystem = "nqn.2014-08.org.nvmexpress.discovery";
}  // namespace connect_data

namespace identity {
/// A power of two, in pages. Zero means no limit.
constexpr U8 max_transfer{77};
constexpr U8 controller_type{111};
constexpr U16 max_commands{514};
/// In units of 16 bytes.
constexpr U32 capsule_size{1792};
constexpr U8 max_descriptors{1803};
constexpr std::size_t size = 4096;

enum ControllerType : std::uint8_t { discovery = 2, administrative = 3 };
}  // namespace identity

/// The discovery log is a header and then entries, all of one size.
namespace entry {
constexpr U8 transport{0};
constexpr U8 family{1};
constexpr U16 admin_depth{8};
constexpr Text port{32, 32};
constexpr Text host{512, 256};
constexpr std::uint32_t size = 1024;

constexpr std::uint8_t rdma = 1;
enum Family : std::uint8_t { ipv4 = 1, ipv6 = 2 };
}  // namespace entry

constexpr std::uint16_t usual_port = 4420;
constexpr std::uint32_t capsule_size = command::size + 4096;
constexpr std::uint32_t admin_depth = 32;
/// A peer may refill its queue just before the relay learns that its own last sends are done.
constexpr std::uint32_t spare_slots = 2;

/// What has to be done with the reply to an admin command.
enum class Patch : std::uint8_t {
  none,
  note_controller,
  lower_depth,
  lower_queue_counts,
  lower_identity,
  rewrite_discovery,
};

/// An admin command's Memo.
struct AdminMemo {
  /// Where in the discovery log the staged copy starts, and the part of it that the host asked for.
  std::uint64_t log_offset = 0;
  std::uint32_t wanted_length = 0;
  std::uint16_t wanted_start = 0;
  Patch patch = Patch::none;
  /// For lower_queue_counts: the host asked for more than max_io_queues.
  bool wants_more_queues = false;
};

bool succeeded(Bytes reply) {
  return (completion::status.get(reply) & completion::failure_bits) == 0;
}

/// Lists the memory that a command names, if any. Returns a fault or null.
const char* read_descriptor(Bytes message, Region& region) {
  const std::uint8_t type = command::descriptor_type.get(message);
  switch (type) {
    case command::keyed_invalidate:
      // The target must not invalidate the staging key. The relay deals with the host's key.
      command::descriptor_type.set(message, command::keyed);
      break;
    case command::keyed: break;
    case command::inline_data: {
      const std::uint64_t carried = message.size() - command::size;
      const std::uint64_t offset = command::address.get(message);
      const bool fits =
          offset <= carried && command::inline_length.get(message) <= carried - offset;
      return fits ? nullptr : "an NVMe command's inline data runs past the end of its capsule";
    }
    default: return "an NVMe command's data descriptor is neither keyed nor inline";
  }
  const std::uint8_t opcode = command::opcode.get(message);
  const int transfer =
      (opcode == command::fabrics ? command::fabrics_type.get(message) : opcode) & 3;
  region = {command::address.get(message), command::key.get(message), command::length.get(message),
            transfer == command::to_target, type == command::keyed_invalidate};
  const bool two_way = region.length != 0 && transfer == command::both_ways;
  return two_way ? "an NVMe command moves data both ways" : nullptr;
}

/// An I/O queue, and what an admin queue has in common with one.
class Queue : public Adapter {
 public:
  explicit Queue(std::uint32_t max_length) : max_length_(max_length) {}

  const char* on_accept(Bytes private_data) final {
    const bool valid =
        private_data.size() >= cm_data::size && cm_data::format.get(private_data) == 0;
    return valid ? nullptr : "the backend's private data is not that of an NVMe target";
  }

  Request on_request(Bytes message, std::span<Region> regions) override {
    if (message.size() < command::size) return {.fault = "an NVMe command is under 64 bytes long"};
    const int fused = command::flags.get(message) & 3;
    if (std::exchange(pair_open_, fused == command::first_of_pair) &&
        fused != command::second_of_pair) {
      return {.fault = "the first of two fused NVMe commands is not followed by the second"};
    }
    regions[0] = {};
    if (const char* fault = read_descriptor(message, regions[0])) return {.fault = fault};
    if (regions[0].length > max_length_) {
      return {.fault = "an NVMe command moves more than max_io_size"};
    }
    return {.action = Request::Action::track,
            .joins_next = pair_open_,
            .id = command::id.get(message),
            .region_count = regions[0].length != 0 ? 1U : 0U};
  }

  void rewrite(Bytes message, std::span<const Region> staged) final {
    command::address.set(message, staged[0].address);
    command::key.set(message, staged[0].key);
  }

  Reply on_reply(Bytes message) final {
    if (message.size() != completion::size) {
      return {.fault = "an NVMe completion is not 16 bytes long"};
    }
    return {.action = Reply::Action::finish, .id = completion::id.get(message)};
  }

  const char* finish(Bytes message, const Pending& pending, Notices& /*notices*/) override {
    // A completion has no byte count: the target wrote everything or nothing.
    if (!pending.regions.empty() && !pending.regions[0].pull && succeeded(message)) {
      pending.push_lengths[0] = pending.regions[0].length;
    }
    return nullptr;
  }

 private:
  std::uint32_t max_length_;
  bool pair_open_ = false;
};

Patch patch_for(Bytes message) {
  const std::uint8_t subject = command::subject.get(message);
  switch (command::opcode.get(message)) {
    case command::fabrics:
      if (command::fabrics_type.get(message) == command::connect) return Patch::note_controller;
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
      return subject == command::controller ? Patch::lower_identity : Patch::none;
    case command::get_log:
      return subject == command::discovery_log ? Patch::rewrite_discovery : Patch::none;
    default: return Patch::none;
  }
}

/// A host may read any run of words from the discovery log, but only a whole entry can be
/// rewritten. So the relay asks for whole entries, and later pushes just the part that was wanted.
const char* widen_log_read(Bytes message, Region& region, AdminMemo& memo) {
  constexpr std::uint8_t offset_is_index = 0x80;
  constexpr std::uint8_t extended_entries = 0x01;
  const std::uint64_t offset = command::log_offset.get(message);
  if (offset % 4 != 0 || (command::log_offset_type.get(message) & offset_is_index) != 0) {
    return "a read of the NVMe discovery log does not start at a multiple of 4 bytes";
  }
  if ((std::uint64_t{command::log_words_less_one.get(message)} + 1) * 4 != region.length) {
    return "a read of the NVMe discovery log is not as long as its buffer";
  }
  memo.wanted_start = static_cast<std::uint16_t>(offset % entry::size);
  memo.wanted_length = region.length;
  memo.log_offset = offset - memo.wanted_start;
  region.length = (memo.wanted_start + region.length + entry::size - 1) / entry::size * entry::size;

  command::length.set(message, region.length);
  command::log_words_less_one.set(message, region.length / 4 - 1);
  command::log_offset.set(message, memo.log_offset);
  // Extended entries vary in size, so they could not be found. A target may always send plain ones.
  command::subject_options.clear_bits(message, extended_entries);
  return nullptr;
}

std::optional<Address> address_of(Bytes record) {
  const std::string_view text = entry::port.get(record);
  std::uint16_t port = usual_port;
  if (!text.empty()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  }
  // A zone names an interface of the target.
  const std::string_view host = entry::host.get(record);
  return Address::from_numeric(host.substr(0, host.find('%')), port);
}

bool is_link_local(const Address& address) {
  const std::span<const std::uint8_t> bytes = address.host_bytes();
  return address.family() == AF_INET6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

bool same_host(const Address& one, const Address& other) {
  return std::ranges::equal(one.host_bytes(), other.host_bytes());
}

/// Where this client should dial to reach `target`: by choice, at the address it has just used.
std::optional<Address> route_to(const Address& target, const Surroundings& surroundings) {
  if (!surroundings.mappings) return std::nullopt;
  const Address& dialled = surroundings.dialled;
  std::optional<Address> elsewhere;
  for (const auto& [backend, listen] : *surroundings.mappings) {
    if (!same_host(backend, target) || backend.port() != target.port()) continue;
    if (listen.is_wildcard()) {
      if (listen.family() == AF_INET && dialled.family() != AF_INET) continue;
      return dialled.with_port(listen.port());
    }
    if (same_host(listen, dialled)) return listen;
    if (!elsewhere) elsewhere = listen;
  }
  return elsewhere;
}

/// Makes the controller look no larger than what admission reserved for it, and makes the
/// discovery log lead through the relay.
class AdminQueue final : public Queue {
 public:
  explicit AdminQueue(Surroundings surroundings)
      : Queue(surroundings.settings.max_io_size), surroundings_(std::move(surroundings)) {}

  Request on_request(Bytes message, std::span<Region> regions) override {
    Request request = Queue::on_request(message, regions);
    if (request.action == Request::Action::fail) return request;
    AdminMemo memo{.patch = patch_for(message)};
    memo.wants_more_queues = command::opcode.get(message) == command::set_features &&
                             command::queues_less_one.get(message) >= settings().max_io_queues;
    if (memo.patch == Patch::lower_identity && regions[0].length < identity::size) {
      return {.fault = "an NVMe Identify command has no buffer of 4096 bytes"};
    }
    if (memo.patch == Patch::rewrite_discovery) {
      if (const char* fault = widen_log_read(message, regions[0], memo)) return {.fault = fault};
    }
    // Some targets leave the end of a buffer unwritten when a structure is shorter.
    request.clear_first = true;
    const std::uint8_t opcode = command::opcode.get(message);
    request.background = opcode == command::keep_alive || opcode == command::await_event;
    request.memo = std::bit_cast<Memo>(memo);
    return request;
  }

  const char* finish(Bytes message, const Pending& pending, Notices& notices) override {
    Queue::finish(message, pending, notices);
    if (!succeeded(message)) return nullptr;
    const auto memo = std::bit_cast<AdminMemo>(pending.memo);
    switch (memo.patch) {
      case Patch::none: break;
      case Patch::note_controller: note_controller(message, pending, notices); break;
      case Patch::lower_depth: lower_depth(message); break;
      case Patch::lower_queue_counts: lower_queue_counts(message, memo, notices); break;
      case Patch::lower_identity: return lower_identity(pending.staged[0], notices);
      case Patch::rewrite_discovery:
        rewrite_discovery(pending.staged[0].first(pending.regions[0].length), memo, notices);
        pending.push_lengths[0] = memo.wanted_length;
        break;
    }
    return nullptr;
  }

 private:
  static constexpr std::size_t max_warnings = 16;

  [[nodiscard]] const Settings& settings() const { return surroundings_.settings; }

  void note_controller(Bytes reply, const Pending& pending, Notices& notices) {
    if (std::exchange(connected_, true)) return;
    notices.name_group(completion::controller.get(reply));
    if (!pending.regions.empty() && pending.regions[0].length >= connect_data::size &&
        connect_data::subsystem.get(pending.staged[0]) == connect_data::discovery_subsystem) {
      expect_no_io_queues(notices);
    }
  }

  void expect_no_io_queues(Notices& notices) {
    if (!std::exchange(disbanded_, true)) notices.disband_group();
  }

  void lower_depth(Bytes reply) {
    completion::depth_less_one.cap(reply,
                                   static_cast<std::uint16_t>(settings().max_queue_depth - 1));
    page_shift_ = 12 + (completion::page_sizes.get(reply) & 0x0f);
  }

  void lower_queue_counts(Bytes reply, const AdminMemo& memo, Notices& notices) const {
    const auto limit = static_cast<std::uint16_t>(settings().max_io_queues - 1);
    if (memo.wants_more_queues && completion::submission_queues_less_one.get(reply) > limit) {
      notices.warn_once(fmt::format(
          "an NVMe host asked for more I/O queues than max_io_queues, and got {}; Linux then drops "
          "its poll and write queues first, and SPDK cannot open a queue for each core; raise "
          "max_io_queues if hosts need those",
          settings().max_io_queues));
    }
    completion::submission_queues_less_one.cap(reply, limit);
    completion::completion_queues_less_one.cap(reply, limit);
  }

  const char* lower_identity(Bytes data, Notices& notices) {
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
      expect_no_io_queues(notices);
    }
    return nullptr;
  }

  void rewrite_discovery(Bytes log, const AdminMemo& memo, Notices& notices) {
    const std::size_t first_entry = memo.log_offset == 0 ? entry::size : 0;
    for (std::size_t start = first_entry; start < log.size(); start += entry::size) {
      rewrite_entry(log.subspan(start, entry::size), notices);
    }
    std::memmove(log.data(), log.data() + memo.wanted_start, memo.wanted_length);
  }

  void rewrite_entry(Bytes record, Notices& notices) {
    if (entry::transport.get(record) != entry::rdma) return;
    const std::optional<Address> target = address_of(record);
    const std::optional<Address> relay = target ? route_to(*target, surroundings_) : std::nullopt;
    if (!relay) {
      report_unrouted(target ? target->to_string() : "an address that is not IP", notices);
      return;
    }
    const std::string host = relay->host();
    entry::family.set(record, relay->family() == AF_INET ? entry::ipv4 : entry::ipv6);
    entry::admin_depth.cap(record, admin_depth);
    entry::port.set(record, std::to_string(relay->port()));
    // The zone names an interface of the relay, which the host may not have.
    entry::host.set(record, host.substr(0, host.find('%')));
    if (is_link_local(*relay)) {
      notices.warn_once(
          "the NVMe discovery log lists a link-local address of the relay without a zone, so "
          "`nvme connect-all` fails on a host with several ports; listen on a routable address, or "
          "use `nvme connect --traddr ADDRESS%INTERFACE`");
    }
  }

  void report_unrouted(const std::string& target, Notices& notices) {
    if (reported_.size() == max_warnings || !reported_.insert(target).second) return;
    notices.warn(
        fmt::format("the NVMe discovery log lists {}, which has no route, so hosts will try to "
                    "reach it directly; add an nvme-of route with that address as its `to`",
                    target));
  }

  Surroundings surroundings_;
  std::set<std::string> reported_;
  int page_shift_ = 12;
  bool connected_ = false;
  bool disbanded_ = false;
};

Shape shape_of(std::uint32_t depth, std::uint64_t staging_size) {
  return {.request_slots = depth + spare_slots,
          .request_size = capsule_size,
          .reply_slots = depth + spare_slots,
          .reply_size = completion::size,
          .max_requests = depth,
          .max_regions = 1,
          .staging_size = staging_size,
          // After a reset that lowers the depth, Linux keeps its old number of tags, and counts on
          // the target's lack of receives to hold back the commands that do not fit.
          .excess_waits = true};
}

/// One largest transfer, which widen_log_read may lengthen by an entry.
std::uint64_t admin_staging(const Settings& settings) { return settings.max_io_size + entry::size; }

Demand demand(const Settings& settings) {
  return {.first = shape_of(admin_depth, admin_staging(settings)),
          .followers = settings.max_io_queues,
          .follower = shape_of(settings.max_queue_depth, settings.staging_size)};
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

constexpr auto refusal = rejection_for(Rejection::no_resources);

Opening reject(Rejection reason, const char* fault) {
  const auto rejection = rejection_for(reason);
  return {.fault = fault, .rejection = {rejection.begin(), rejection.end()}};
}

Opening open(const Surroundings& surroundings, Bytes private_data) {
  constexpr const char* not_nvme = "the client's private data is not that of an NVMe host";
  if (private_data.size() < cm_data::size) return reject(Rejection::length, not_nvme);
  if (cm_data::format.get(private_data) != 0) return reject(Rejection::format, not_nvme);
  const std::uint32_t depth = cm_data::send_depth_less_one.get(private_data) + 1U;
  if (depth == 1) return reject(Rejection::depth, not_nvme);

  const Settings& settings = surroundings.settings;
  const std::uint16_t queue = cm_data::queue.get(private_data);
  if (queue == 0) {
    if (depth > admin_depth) return reject(Rejection::depth, "an NVMe admin queue is over 32 deep");
    return {.adapter = std::make_unique<AdminQueue>(surroundings),
            .shape = shape_of(depth, admin_staging(settings))};
  }
  if (queue > settings.max_io_queues) {
    return reject(Rejection::queue, "an NVMe host asked for more queues than max_io_queues");
  }
  if (depth > settings.max_queue_depth) {
    return reject(Rejection::depth, "an NVMe host asked for a queue deeper than max_queue_depth");
  }
  // Linux adds protection information, 8 bytes to a block, on top of the largest transfer.
  const std::uint32_t max_length = settings.max_io_size + settings.max_io_size / 512 * 8;
  // Older hosts leave the controller's id zero.
  const std::uint16_t controller = cm_data::controller.get(private_data);
  return {.adapter = std::make_unique<Queue>(max_length),
          .shape = shape_of(depth, settings.staging_size),
          .follower = true,
          .group = controller != 0 ? std::optional<std::uint32_t>(controller) : std::nullopt};
}

/// There is no magic number, so this asks for an admin queue's exact depths, and zeros elsewhere.
bool recognises(std::span<const std::byte> private_data) {
  if (private_data.size() < cm_data::size || cm_data::format.get(private_data) != 0) return false;
  const int sends = cm_data::send_depth_less_one.get(private_data);
  const int receives = cm_data::receive_depth.get(private_data);
  return cm_data::queue.get(private_data) == 0 && sends > 0 && receives == sends + 1 &&
         std::ranges::all_of(private_data.subspan(cm_data::reserved_offset),
                             [](std::byte byte) { return byte == std::byte{0}; });
}

}  // namespace

extern constexpr Protocol protocol{
    .name = "nvme-of",
    .default_port = usual_port,
    .affinity = Affinity::preferred,
    .defaults = {.staging_size = std::uint64_t{2} * 1024 * 1024,
                 .max_io_queues = 4,
                 .max_queue_depth = 64,
                 .max_io_size = 128 * 1024},
    .check = check,
    .demand = demand,
    .open = open,
    .recognises = recognises,
    .refusal = refusal,
};

}  // namespace ibrelay::protocols::nvme_of
