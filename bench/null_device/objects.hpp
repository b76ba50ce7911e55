#pragma once

#include <bit>
#include <vector>

#include "null_device/null_device.hpp"

namespace ibrelay::null_device {

/// What two threads write is kept this far apart.
inline constexpr std::size_t separation = 64;

template <typename Entry>
struct EntryRing {
  explicit EntryRing(std::uint32_t its_capacity)
      : entries(std::bit_ceil(its_capacity)),
        mask(std::bit_ceil(its_capacity) - 1),
        capacity(its_capacity) {}

  std::vector<Entry> entries;
  std::uint32_t mask;
  std::uint32_t capacity;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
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
  /// In a round, every fed QP has one turn. So all get the same load, whichever CQ they are on.
  alignas(separation) std::uint64_t round = 0;
  std::uint32_t fed_queues = 0;
  std::uint32_t queues_through_round = 0;
};

struct NullPair : ibv_qp {
  struct alignas(separation) Receiving {
    EntryRing<PostedReceive> posted;
    Tally tally;
    Peer* peer = nullptr;
    std::uint32_t key = 0;
    std::uint32_t qp_num = 0;
    std::uint32_t message_size = 0;
    std::uint32_t burst = 0;
  };
  struct alignas(separation) Sending {
    Tally tally;
    Peer* peer = nullptr;
    ibv_cq* queue = nullptr;
    std::uint32_t key = 0;
    std::uint32_t qp_num = 0;
  };

  Receiving receiving;
  Sending sending;
};

struct alignas(separation) NullQueue : ibv_cq {
  EntryRing<FinishedSend> finished;
  std::vector<NullPair*> fed;
  std::size_t next_fed = 0;
  /// The round in which its QPs are next due.
  std::uint64_t round = 0;
};

ibv_context_ops data_path();

}  // namespace ibrelay::null_device
