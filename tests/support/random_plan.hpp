#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <vector>

// What two programs do to each other in one round, from a seed. Only verbs' own rules of order
// decide the outcome, so it is the same on every run and every path.
namespace ibrelay::random_verbs {

/// Part of one program's memory.
struct Range {
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
};

enum class Fault : std::uint8_t {
  none,
  wrong_remote_key,
  past_the_region,
  forbidden_by_region,
  forbidden_by_qp,
  wrong_local_key,
  missing_receive,
  short_receive,
  dead_peer,
};

struct Request {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = 0;
  std::vector<Range> local;
  std::uint32_t remote_offset = 0;
  /// The immediate data, or an atomic's first operand.
  std::uint32_t value = 0;
};

struct Side {
  std::vector<Request> requests;
  /// The scatter list of each receive that it posts.
  std::vector<std::vector<Range>> receives;
  std::uint32_t memory_size = 0;
};

struct Plan {
  static constexpr std::uint32_t most_entries = 4;
  static constexpr std::uint32_t most_inline_bytes = 200;
  /// Every atomic works on one of the words at the start of its peer's memory.
  static constexpr std::uint32_t atomic_bytes = 32;

  explicit Plan(std::uint64_t its_seed);

  std::uint64_t seed;
  std::uint32_t depth = 0;
  bool signals_all = false;
  bool uses_srq = false;
  bool uses_extended_verbs = false;
  std::array<Side, 2> sides;
  /// In a round with a fault only side 0 sends, and this request of its is the faulty one.
  Fault fault = Fault::none;
  std::size_t faulty = SIZE_MAX;
};

}  // namespace ibrelay::random_verbs
