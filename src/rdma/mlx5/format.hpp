#pragma once

#include <endian.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

// The formats of a ConnectX's WQEs, CQEs and doorbell records. Every field is big-endian.
namespace ibrelay::mlx5 {

/// A send queue is a ring of basic blocks (WQEBBs). A WQE starts at a block, and is a series of
/// 16-byte segments.
inline constexpr std::size_t block_size = 64;
inline constexpr std::size_t segment_size = 16;

enum class Opcode : std::uint8_t {
  send_with_invalidate = 0x01,
  write = 0x08,
  write_with_immediate = 0x09,
  send = 0x0a,
  send_with_immediate = 0x0b,
  read = 0x10,
  compare_and_swap = 0x11,
  fetch_and_add = 0x12,
};

struct ControlSegment {
  // The bits of `flags`, already in the card's byte order.
  static constexpr std::uint32_t solicited =
      std::bit_cast<std::uint32_t>(std::array<std::uint8_t, 4>{0, 0, 0, 0x02});
  static constexpr std::uint32_t signalled =
      std::bit_cast<std::uint32_t>(std::array<std::uint8_t, 4>{0, 0, 0, 0x08});

  /// From the top: 8 zero bits, the WQE's index (16), its opcode (8), the QP's number (24) and the
  /// number of its segments (8). The same eight bytes are written to the doorbell register.
  std::uint64_t header;
  std::uint32_t flags;
  std::uint32_t immediate;
};

struct RemoteSegment {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t unused;
};

struct AtomicSegment {
  std::uint64_t swap_or_add;
  std::uint64_t compare;
};

/// A length of zero means 2 GiB, so an empty request has no data segment. A receive WQE consists of
/// one data segment.
struct DataSegment {
  /// Inline data replaces the data segment with a length that has this bit set, and the payload.
  static constexpr std::uint32_t is_inline = 0x80000000;

  std::uint32_t length;
  std::uint32_t key;
  std::uint64_t address;
};

enum class CompletionKind : std::uint8_t {
  send = 0,
  receive_of_write = 1,
  receive = 2,
  receive_with_immediate = 3,
  receive_with_invalidate = 4,
  send_error = 13,
  receive_error = 14,
  never_written = 15,
};

/// A 64-byte CQE, or the second half of a 128-byte one.
struct Completion {
  [[nodiscard]] CompletionKind kind() const { return CompletionKind(kind_and_owner >> 4); }
  [[nodiscard]] bool is_of_send_queue() const {
    return kind() == CompletionKind::send || kind() == CompletionKind::send_error;
  }
  [[nodiscard]] std::uint32_t qp_number() const { return be32toh(opcode_and_qp) & 0xffffff; }

  std::array<std::uint8_t, 36> unused;
  std::uint32_t immediate;
  std::uint32_t unused_after_immediate;
  std::uint32_t length;
  std::array<std::uint8_t, 6> unused_after_length;
  /// These two are for errors only.
  std::uint8_t vendor_syndrome;
  std::uint8_t syndrome;
  /// The opcode of a send (8 bits), and the QP's number (24).
  std::uint32_t opcode_and_qp;
  /// For a send: the index of its WQE.
  std::uint16_t position;
  std::uint8_t signature;
  /// The upper four bits are the CompletionKind. The lowest is the owner bit, which the card flips
  /// on each pass through the ring.
  std::uint8_t kind_and_owner;
};

static_assert(sizeof(ControlSegment) == segment_size && sizeof(RemoteSegment) == segment_size &&
              sizeof(AtomicSegment) == segment_size && sizeof(DataSegment) == segment_size &&
              sizeof(Completion) == 64);

/// The words of a doorbell record, which is in ordinary memory.
inline constexpr std::size_t receives_posted_word = 0;
inline constexpr std::size_t sends_posted_word = 1;
inline constexpr std::size_t completions_consumed_word = 0;
inline constexpr std::size_t arming_word = 1;
/// The offset of the CQ doorbell register in a UAR page.
inline constexpr std::size_t arming_register_offset = 0x20;

}  // namespace ibrelay::mlx5
