#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

// What a host sends on a companion QP: one descriptor for each work request that its program posts.
// The relay acknowledges signalled ones, once they have completed at the peer.
namespace ibrelay::wire {

static_assert(std::endian::native == std::endian::little, "the tunnel's fields are little-endian");

/// A scatter entry in the host's memory. `key` is the rkey of the shadow MR, which is valid only on
/// the host's companion QPs.
struct Segment {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

/// Describes one work request. It is followed by its segments or, if it has none, by `length` bytes
/// of inline payload. A message may also have both, and then saves the relay a read of the payload.
struct Descriptor {
  static constexpr std::uint8_t signalled = IBV_SEND_SIGNALED;
  static constexpr std::uint8_t solicited = IBV_SEND_SOLICITED;
  static constexpr std::uint8_t fenced = IBV_SEND_FENCE;
  static constexpr std::uint8_t all_flags = signalled | solicited | fenced;

  /// An ibv_wr_opcode, up to IBV_WR_ATOMIC_FETCH_AND_ADD.
  std::uint8_t opcode;
  std::uint8_t flags;
  std::uint8_t segment_count;
  /// An ibv_wc_status. If the host found the request invalid, the relay fails it with this status
  /// after the requests before it, so that completions stay in order.
  std::uint8_t status;
  std::uint32_t length;
  /// The QP's lane: its index among those of the companion in the low 16 bits, and above them a
  /// value that differs from that of the last QP with that index.
  std::uint32_t lane;
  /// A QP's requests are numbered from zero. A host may leave some unsent, and the relay then reads
  /// them from the DescriptorRing.
  std::uint32_t number;
  std::uint64_t remote_address;
  std::uint32_t remote_key;
  std::uint32_t immediate;
  /// For any request but an atomic, this holds messages_received().
  std::uint64_t compare_add;
  std::uint64_t swap;

  /// How many of the peer's messages the program had received when it posted this request.
  [[nodiscard]] std::uint32_t messages_received() const {
    return static_cast<std::uint32_t>(compare_add);
  }
  /// Whether it has no segment, no failure, and none of these flags.
  [[nodiscard]] bool has_none_of(std::uint8_t some_flags) const {
    std::uint32_t head = 0;
    std::memcpy(&head, this, sizeof(head));
    return (head & (0xffff0000 | std::uint32_t{some_flags} << 8)) == 0;
  }
  [[nodiscard]] std::span<const Segment> segments() const {
    return {reinterpret_cast<const Segment*>(this + 1), segment_count};
  }
  /// The size of the descriptor together with its segments or inline payload.
  [[nodiscard]] std::uint64_t size() const {
    return sizeof(Descriptor) + (segment_count != 0 ? segment_count * sizeof(Segment) : length);
  }
};
static_assert(sizeof(Descriptor) == 48 && sizeof(Segment) == 16);

/// The memory in which a host keeps a QP's outstanding descriptors, each in the slot that the low
/// bits of its number give.
struct DescriptorRing {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  /// This is a power of two.
  std::uint32_t slot_count = 0;
  std::uint32_t slot_size = 0;
  std::uint32_t unused = 0;
};

/// What the relay writes to a host through the program's QP, for the host to show that it controls
/// that QP. The host polls its buffer, and has all of it when `complement` matches `value`.
struct Secret {
  std::uint64_t value = 0;
  std::uint64_t complement = 0;
};

constexpr std::uint16_t index_of(std::uint32_t lane) { return static_cast<std::uint16_t>(lane); }
/// An acknowledgement is an empty message. Its immediate data has a lane's index, and how many more
/// of that lane's signalled requests have completed.
constexpr std::uint32_t acknowledgement(std::uint32_t lane, std::uint32_t requests) {
  return index_of(lane) | requests << 16;
}
constexpr std::uint32_t requests_in(std::uint32_t acknowledgement) { return acknowledgement >> 16; }

inline constexpr std::uint32_t max_segments = 32;
/// The most segments of a descriptor that comes together with its payload.
inline constexpr std::uint32_t most_gathered = 2;
/// The limits of DescriptorRing::slot_size, which is the size of a host's largest descriptor with
/// its segments or inline payload.
inline constexpr std::uint32_t smallest_slot = 512;
inline constexpr std::uint32_t largest_slot = 1088;
inline constexpr std::uint32_t longest_ring = std::uint32_t{1} << 24;
/// The longest message on a companion. It has room for 8 KiB and for a program's own header.
inline constexpr std::uint32_t largest_push = 8448;
inline constexpr std::uint32_t longest_transfer = std::uint32_t{1} << 31;
inline constexpr std::uint32_t atomic_size = 8;

constexpr bool is_supported(unsigned opcode) { return opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; }
/// Whether the request returns data to the requester, as an RDMA read or an atomic does.
constexpr bool returns_data(unsigned opcode) { return opcode >= IBV_WR_RDMA_READ; }
constexpr bool is_atomic(unsigned opcode) { return opcode >= IBV_WR_ATOMIC_CMP_AND_SWP; }
/// Whether the relay may split the request into several. Any other request either consumes a
/// receive at the peer or is an atomic, and so must stay whole.
constexpr bool is_divisible(unsigned opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
}

/// Whether a message of `size` bytes is the commonest kind of valid descriptor: one with an inline
/// payload and no failure.
inline bool is_valid_inline(const Descriptor& descriptor, std::uint32_t size) {
  return descriptor.has_none_of(0xff & ~Descriptor::all_flags) &&
         !returns_data(descriptor.opcode) && sizeof(Descriptor) + descriptor.length == size;
}

/// Validates a descriptor that arrived in a message of `size` bytes. Returns the error, or null.
inline const char* validate_descriptor(const Descriptor& descriptor, std::uint32_t size) {
  const bool may_have_both = descriptor.segment_count != 0 &&
                             descriptor.segment_count <= most_gathered &&
                             !returns_data(descriptor.opcode);
  if (size < sizeof(Descriptor) ||
      (size != descriptor.size() &&
       !(may_have_both && size == descriptor.size() + descriptor.length))) {
    return "a descriptor's size is not that of its message";
  }
  if (!is_supported(descriptor.opcode) || descriptor.flags > Descriptor::all_flags ||
      descriptor.status > IBV_WC_GENERAL_ERR) {
    return "a descriptor has an unknown opcode, flag or status";
  }
  if (descriptor.segment_count == 0 && !returns_data(descriptor.opcode)) return nullptr;
  std::uint64_t total = 0;
  for (const Segment& segment : descriptor.segments()) {
    if (segment.length == 0) return "a descriptor has an empty segment";
    total += segment.length;
  }
  if (descriptor.segment_count > max_segments || total != descriptor.length ||
      total > longest_transfer || (is_atomic(descriptor.opcode) && total != atomic_size)) {
    return "a descriptor's segments do not suit its length";
  }
  return nullptr;
}

}  // namespace ibrelay::wire
