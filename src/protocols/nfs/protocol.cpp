// NFS over RPC-over-RDMA version 1, as Linux speaks it in net/sunrpc/xprtrdma. Only the transport
// header is changed; the RPC message behind it passes untouched.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "protocols/nfs/rpc_stats.hpp"
#include "protocols/protocol.hpp"
#include "protocols/xdr.hpp"

namespace ibrelay::protocols::nfs {
namespace {

using Word = BigEndian<std::uint32_t>;

/// The private data of a connect or an accept. A peer that sends none uses 1 KiB messages.
namespace cm_data {
constexpr Word magic{0};
constexpr BigEndian<std::uint8_t> version{4};
constexpr BigEndian<std::uint8_t> flags{5};
constexpr BigEndian<std::uint8_t> send_size{6};
constexpr BigEndian<std::uint8_t> receive_size{7};

constexpr std::uint32_t magic_value = 0xf6ab0e18;
constexpr std::uint8_t remote_invalidation = 0x01;
}  // namespace cm_data

namespace header {
constexpr Word xid{0};
constexpr Word version{4};
constexpr Word credits{8};
constexpr Word type{12};
constexpr Word error_code{16};
constexpr std::size_t lists_offset = 16;
constexpr std::size_t size_without_chunks = 28;
/// The direction field of the RPC message that follows a header without chunks.
constexpr Word direction{32};

enum Type : std::uint8_t { message = 0, no_message = 1, error = 4 };
enum Direction : std::uint8_t { call = 0, reply = 1 };
}  // namespace header

namespace segment {
constexpr Word key{0};
constexpr Word length{4};
constexpr BigEndian<std::uint64_t> address{8};
constexpr std::size_t size = 16;
}  // namespace segment

constexpr std::uint32_t inline_size = 4096;
constexpr std::uint32_t max_segments = 64;
constexpr std::uint32_t max_credits = 1024;
/// A Linux client takes this many callbacks at once, outside the credits for its own calls.
constexpr std::uint32_t callback_slots = 16;
/// A Linux client takes back the credit of an interrupted call without waiting for the reply.
constexpr std::uint32_t abandoned_calls = 16;
/// With Kerberos, a server drops the connection of a call whose sequence number is 128 behind the
/// newest (GSS_SEQ_WIN in Linux). The client's own threads use up some of that window too.
constexpr std::uint32_t max_overtakes = 32;
/// A call may bring a Read chunk and a Reply chunk, each of 1 MiB and a few pages.
constexpr std::uint64_t largest_call = std::uint64_t{2 * 1024 + 64} * 1024;

/// Segment::chunk numbers the Write chunks from zero, and then the Reply chunk and the Read list.
constexpr std::uint32_t max_write_chunks = 7;
constexpr std::uint32_t reply_chunk = max_write_chunks;
constexpr std::uint32_t read_list = reply_chunk + 1;

struct Segment {
  std::uint32_t chunk = 0;
  /// The segment's index in its Write or Reply chunk.
  std::uint32_t index = 0;
  Bytes fields;
};

/// Finds the segments in a header's Read list, Write list and Reply chunk, in that order.
class ChunkLists {
 public:
  /// Parses the three lists. Returns a fault, or null if they are valid.
  const char* parse(Bytes message) {
    Xdr xdr(message.subspan(header::lists_offset));
    count_ = 0;
    while (read_marker(xdr)) {
      if (xdr.word() % 4 != 0) fail(xdr, "an RPC Read chunk's position is not a multiple of 4");
      read_segment(xdr, read_list, 0);
    }
    for (std::uint32_t chunk = 0; read_marker(xdr); ++chunk) {
      if (chunk == max_write_chunks) fail(xdr, "an RPC header has more than 7 Write chunks");
      read_chunk(xdr, chunk);
    }
    if (read_marker(xdr)) read_chunk(xdr, reply_chunk);
    rest_ = xdr.rest();
    return xdr.ok() ? nullptr : std::exchange(fault_, truncated);
  }

  [[nodiscard]] std::span<const Segment> segments() const { return {segments_.data(), count_}; }
  /// The RPC message that follows the lists. An RDMA_NOMSG has its message in a chunk instead.
  [[nodiscard]] Bytes rest() const { return rest_; }

 private:
  using Xdr = XdrReader<Bytes>;
  static constexpr const char* truncated =
      "an RPC header's chunk lists run past the end of the message";

  /// Records the first fault. A failed reader gives only zeros, which end every list.
  void fail(Xdr& xdr, const char* fault) {
    if (xdr.ok()) fault_ = fault;
    xdr.fail();
  }

  /// Reads the word that says whether another item of a list follows.
  bool read_marker(Xdr& xdr) {
    const std::uint32_t marker = xdr.word();
    if (marker > 1) fail(xdr, "an RPC header has a list marker that is neither 0 nor 1");
    return marker == 1;
  }

  void read_segment(Xdr& xdr, std::uint32_t chunk, std::uint32_t index) {
    if (count_ == max_segments) fail(xdr, "an RPC header has more than 64 segments");
    const Bytes fields = xdr.take(segment::size);
    if (!fields.empty()) segments_[count_++] = {chunk, index, fields};
  }

  void read_chunk(Xdr& xdr, std::uint32_t chunk) {
    const std::uint32_t count = xdr.word();
    for (std::uint32_t i = 0; i < count && xdr.ok(); ++i) read_segment(xdr, chunk, i);
  }

  std::array<Segment, max_segments> segments_;
  std::size_t count_ = 0;
  Bytes rest_;
  /// The fault to report if the reader fails.
  const char* fault_ = truncated;
};

/// The layout of a call's Write and Reply chunks. It is kept until the reply, to match each of the
/// reply's segments to its region.
struct ChunkLayout {
  /// One bit for each segment of those chunks. It is set if the segment is not empty, and so has a
  /// region.
  std::uint64_t staged = 0;
  std::array<std::uint8_t, reply_chunk + 1> segments_in_chunk{};

  /// Returns the segment's bit in `staged`.
  [[nodiscard]] std::uint64_t bit(const Segment& segment) const {
    std::uint32_t place = segment.index;
    for (std::uint32_t chunk = 0; chunk < segment.chunk; ++chunk) place += segments_in_chunk[chunk];
    return std::uint64_t{1} << place;
  }
};

bool recognises(std::span<const std::byte> private_data) {
  return cm_data::receive_size.within(private_data) &&
         cm_data::magic.get(private_data) == cm_data::magic_value &&
         cm_data::version.get(private_data) == 1;
}

/// Limits both peers' inline messages to the size of the relay's buffers. It also turns off remote
/// invalidation, which would let the server invalidate the staging key.
void patch_private_data(Bytes private_data) {
  if (!recognises(private_data)) return;
  constexpr std::uint8_t encoded_size = inline_size / 1024 - 1;
  cm_data::flags.clear_bits(private_data, cm_data::remote_invalidation);
  cm_data::send_size.cap(private_data, encoded_size);
  cm_data::receive_size.cap(private_data, encoded_size);
}

bool is_error(Bytes message) { return header::type.get(message) == header::error; }

bool has_no_chunks(Bytes message) {
  constexpr std::size_t lists_size = header::size_without_chunks - header::lists_offset;
  return message.size() >= header::size_without_chunks &&
         std::ranges::all_of(message.subspan(header::lists_offset, lists_size),
                             [](std::byte byte) { return byte == std::byte{0}; });
}

const char* check_header(Bytes message) {
  if (!header::error_code.within(message)) return "an RPC header is too short";
  if (header::version.get(message) != 1) return "an RPC header's version is not 1";
  switch (header::type.get(message)) {
    case header::message:
      if (header::direction.within(message)) return nullptr;
      return "an RDMA_MSG is too short to hold an RPC message";
    case header::no_message:
      return has_no_chunks(message) ? "an RDMA_NOMSG has no chunk to hold its message" : nullptr;
    case header::error: return nullptr;
    default: return "an RPC header's type is not RDMA_MSG, RDMA_NOMSG or RDMA_ERROR";
  }
}

/// Whether the message has no chunks and the given RPC direction. That is how callbacks and their
/// replies are recognised, since their XIDs may equal those of the client's own calls.
bool is_inline_rpc(Bytes message, header::Direction direction) {
  return has_no_chunks(message) && header::direction.get(message) == direction;
}

void set_key_and_address(const Segment& target, const Region& region) {
  segment::key.set(target.fields, region.key);
  segment::address.set(target.fields, region.address);
}

/// Records how much the server wrote into one segment of a reply, and restores the client's key and
/// address in that segment. Returns a fault or null.
const char* restore_segment(const Segment& echo, const Pending& pending) {
  const auto layout = std::bit_cast<ChunkLayout>(pending.request_context);
  if (echo.chunk == read_list) return "an RPC reply has a Read chunk";
  if (echo.index >= layout.segments_in_chunk[echo.chunk]) {
    return "an RPC reply has a segment that the call did not offer";
  }
  constexpr const char* too_long = "an RPC reply claims more bytes than the call offered";
  const std::uint32_t written = segment::length.get(echo.fields);
  const std::uint64_t bit = layout.bit(echo);
  if ((layout.staged & bit) == 0) return written == 0 ? nullptr : too_long;

  // The regions to push come last, after those of the Read list.
  const auto from_end = static_cast<std::size_t>(std::popcount(layout.staged & ~(bit - 1)));
  const std::size_t index = pending.regions.size() - from_end;
  if (written > pending.regions[index].length) return too_long;
  pending.push_lengths[index] = written;
  set_key_and_address(echo, pending.regions[index]);
  return nullptr;
}

/// Returns what the server wrote into the first segment of the Reply chunk. That chunk's regions
/// are the request's last.
Bytes start_of_reply_chunk(const Pending& pending) {
  const auto layout = std::bit_cast<ChunkLayout>(pending.request_context);
  if (layout.segments_in_chunk[reply_chunk] == 0) return {};
  const std::uint64_t first = layout.bit({.chunk = reply_chunk});
  const auto from_end = static_cast<std::size_t>(std::popcount(layout.staged & ~(first - 1)));
  if (from_end == 0) return {};
  const std::size_t index = pending.regions.size() - from_end;
  return pending.staged[index].first(pending.push_lengths[index]);
}

class NfsAdapter final : public Adapter {
 public:
  explicit NfsAdapter(std::uint32_t credits) : credits_(credits) {}

  const char* on_accept(Bytes private_data) override {
    patch_private_data(private_data);
    return nullptr;
  }

  Request on_request(Bytes message, std::span<Region> regions) override {
    if (const char* fault = check_header(message)) return {.fault = fault};
    // From a client, an error can only answer a callback.
    if (is_error(message) || is_inline_rpc(message, header::reply)) {
      return {.action = Request::Action::forward};
    }
    if (const char* fault = lists_.parse(message)) return {.fault = fault};

    ChunkLayout layout;
    std::uint32_t count = 0;
    for (const Segment& offered : lists_.segments()) {
      const bool pull = offered.chunk == read_list;
      if (!pull) ++layout.segments_in_chunk[offered.chunk];
      const std::uint32_t length = segment::length.get(offered.fields);
      if (length == 0) continue;
      if (!pull) layout.staged |= layout.bit(offered);
      regions[count++] = {segment::address.get(offered.fields), segment::key.get(offered.fields),
                          length, pull};
    }
    return {.action = Request::Action::track,
            .id = header::xid.get(message),
            .region_count = count,
            .io_stats = rpc_stats_.classify_call(lists_.rest()),
            .request_context = std::bit_cast<RequestContext>(layout)};
  }

  void rewrite(Bytes message, std::span<const Region> staged) override {
    // Other messages may have been parsed while this one waited for staging.
    lists_.parse(message);
    auto copy = staged.begin();
    for (const Segment& offered : lists_.segments()) {
      if (segment::length.get(offered.fields) != 0) set_key_and_address(offered, *copy++);
    }
  }

  Reply on_reply(Bytes message) override {
    if (const char* fault = check_header(message)) return {.fault = fault};
    if (!is_error(message) && is_inline_rpc(message, header::call)) {
      return {.action = Reply::Action::forward};
    }
    return {.action = Reply::Action::finish, .id = header::xid.get(message)};
  }

  const char* finish(Bytes message, const Pending& pending, AdapterEvents& /*notices*/) override {
    header::credits.cap(message, credits_);
    pending.io_stats.failed = is_error(message);
    if (is_error(message)) return nullptr;
    if (const char* fault = lists_.parse(message)) return fault;
    for (const Segment& echo : lists_.segments()) {
      if (const char* fault = restore_segment(echo, pending)) return fault;
    }
    const bool is_inline = header::type.get(message) == header::message;
    rpc_stats_.add_reply(is_inline ? lists_.rest() : start_of_reply_chunk(pending),
                         pending.io_stats);
    return nullptr;
  }

 private:
  std::uint32_t credits_;
  ChunkLists lists_;
  RpcStats rpc_stats_;
};

std::string check(const Settings& settings) {
  if (settings.max_queue_depth < 1 || settings.max_queue_depth > max_credits) {
    return fmt::format("max_queue_depth must be from 1 to {} for nfs", max_credits);
  }
  if (settings.staging_size < largest_call) {
    return fmt::format("staging_size must be at least {}KiB for nfs, to hold its largest call",
                       largest_call / 1024);
  }
  return {};
}

Demand demand(const Settings& settings) {
  const std::uint32_t calls = settings.max_queue_depth + abandoned_calls;
  return {.first = {.request_slots = calls + callback_slots,
                    .request_size = inline_size,
                    .reply_slots = calls + callback_slots,
                    .reply_size = inline_size,
                    .max_requests = calls,
                    .max_regions = max_segments,
                    .staging_size = settings.staging_size,
                    .max_overtakes = max_overtakes}};
}

OpenResult open(const AdapterContext& context, Bytes private_data) {
  patch_private_data(private_data);
  return {.adapter = std::make_unique<NfsAdapter>(context.settings.max_queue_depth),
          .shape = demand(context.settings).first};
}

const char* check_null_reply(Bytes answer) {
  // Any RPC reply will do, because even "no such version" shows that a server thread is running.
  const bool is_reply =
      check_header(answer) == nullptr && !is_error(answer) && is_inline_rpc(answer, header::reply);
  return is_reply ? nullptr : "its answer to a NULL call is no RPC reply";
}

/// The health check is a NULL call of NFS version 4, with no credentials.
Probe probe() {
  constexpr std::uint32_t xid = 1;
  const std::string call = xdr_words({xid, 1, 1, header::message}) +  // Version 1, one credit.
                           xdr_words({0, 0, 0}) +                     // No chunks.
                           xdr_words({xid, header::call, 2, 100003, 4, 0, 0, 0, 0, 0});
  const auto bytes = std::as_bytes(std::span(call));
  return {.request_message = {bytes.begin(), bytes.end()}, .check_reply = check_null_reply};
}

}  // namespace

extern constexpr Protocol protocol{
    .name = "nfs",
    .default_port = 20049,
    // A reconnecting client brings file handles and locks that only its own server knows.
    .affinity = Affinity::strict,
    .serves_storage = true,
    .is_checked_by_default = true,
    .servers_trust_addresses = true,
    .defaults = {.staging_size = std::uint64_t{8} * 1024 * 1024, .max_queue_depth = 32},
    .check = check,
    .demand = demand,
    .open = open,
    .recognises = recognises,
    .probe = probe,
};

}  // namespace ibrelay::protocols::nfs
