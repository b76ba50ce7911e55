#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

// What a host sends on a companion QP: one descriptor for each work request that its program posts.
// The relay acknowledges each signalled one with an empty message, once the request has completed
// at the peer.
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
/// of inline payload.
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
  std::uint64_t remote_address;
  std::uint32_t remote_key;
  std::uint32_t immediate;
  std::uint64_t compare_add;
  std::uint64_t swap;

  [[nodiscard]] std::span<const Segment> segments() const {
    return {reinterpret_cast<const Segment*>(this + 1), segment_count};
  }
  /// The size of the descriptor together with its segments or inline payload.
  [[nodiscard]] std::uint64_t size() const {
    return sizeof(Descriptor) + (segment_count != 0 ? segment_count * sizeof(Segment) : length);
  }
};
static_assert(sizeof(Descriptor) == 40 && sizeof(Segment) == 16);

inline constexpr std::uint32_t max_segments = 32;
/// The limits of Offer::slot_size, which is the size of a host's largest descriptor with its
/// segments or inline payload.
inline constexpr std::uint32_t smallest_slot = 512;
inline constexpr std::uint32_t largest_slot = 1088;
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

/// Validates a descriptor that arrived in a message of `size` bytes. Returns the error, or null.
inline const char* validate_descriptor(const Descriptor& descriptor, std::uint32_t size) {
  const bool is_inline = (descriptor.segment_count | descriptor.status) == 0 &&
                         !returns_data(descriptor.opcode) &&
                         descriptor.flags <= Descriptor::all_flags;
  if (is_inline && sizeof(Descriptor) + descriptor.length == size) [[likely]] {
    return nullptr;
  }
  if (size < sizeof(Descriptor) || descriptor.size() != size) {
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
