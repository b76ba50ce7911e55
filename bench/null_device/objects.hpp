#pragma once

#include <bit>
#include <vector>

#include "null_device/null_device.hpp"

namespace ibrelay::null_device {

/// What two threads write is kept this far apart.
inline constexpr std::size_t separation = 64;

template <typename Entry>
struct EntryRing {
  explicit EntryRing(std::size_t its_capacity)
      : entries(std::bit_ceil(its_capacity)), mask(entries.size() - 1), capacity(its_capacity) {}

  std::vector<Entry> entries;
  std::uint64_t mask;
  std::uint64_t capacity;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct PostedReceive {
  std::uint64_t wr_id;
  std::uint64_t address;
};

struct FinishedSend {
  std::uint64_t wr_id;
  std::uint32_t qp_num;
  ibv_wc_opcode opcode;
};

struct NullContext : ibv_context {
  Settings settings;
  std::uint32_t fed_queues = 0;
  /// In a round, every fed QP has one turn. So all get the same load, whichever CQ they are on.
  alignas(separation) std::uint64_t round = 0;
  std::uint32_t queues_left_in_round = 0;
};

struct alignas(separation) ReceiveQueue {
  EntryRing<PostedReceive> posted;
  std::uint64_t address_sum = 0;
  /// Among those fed on the same CQ.
  ReceiveQueue* next = nullptr;
  Peer* peer = nullptr;
  std::uint32_t key = 0;
  std::uint32_t qp_num = 0;
  std::uint32_t message_size = 0;
  std::uint32_t messages_a_turn = 0;
};

struct alignas(separation) NullQueue : ibv_cq {
  EntryRing<FinishedSend> finished;
  ReceiveQueue* first_fed = nullptr;
  ReceiveQueue* next_fed = nullptr;
  /// The round in which its QPs are next due: never, until one is fed.
  std::uint64_t round = UINT64_MAX;
};

struct alignas(separation) SendQueue {
  NullQueue* completions = nullptr;
  Tally tally;
  Peer* peer = nullptr;
  std::uint32_t key = 0;
  std::uint32_t qp_num = 0;
};

struct NullPair : ibv_qp {
  ReceiveQueue receives;
  SendQueue sends;
};

/// The calls are compiled once for each mode, so that a run pays for none that it does not use.
ibv_context_ops data_path(bool interleave, bool with_peers);

}  // namespace ibrelay::null_device
