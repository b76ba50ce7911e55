#pragma once

#include <cstdint>
#include <optional>

#include "rdma/queues/queues.hpp"

namespace ibrelay::bench {

enum class Transfer : std::uint8_t { read, write };

struct Storage {
  enum class Protocol : std::uint8_t { nvme, nfs, iser };

  Protocol protocol;
  Transfer transfer;
};

enum class LoopKind : std::uint8_t { relay, textbook, bare };
enum class Footprinted : std::uint8_t { messages, nfs };

struct Options {
  queues::DataPath path = queues::DataPath::verbs;
  LoopKind loop = LoopKind::relay;
  std::uint32_t batch = 32;
  std::uint32_t connections = 1;
  std::uint32_t idle = 0;
  std::uint32_t size = 0;
  std::uint32_t slot_size = 0;
  std::uint32_t inline_size = 0;
  std::uint32_t workers = 1;
  bool lanes_together = false;
  std::optional<int> max_cqe;
  bool interleave = false;
  std::optional<Storage> storage;
  bool datagrams = false;
  /// Tunnelled requests, of which one in this many is signalled.
  std::optional<std::uint32_t> tunnel;
  Transfer tunnelled = Transfer::write;
  double seconds = 1;
  std::optional<std::uint64_t> messages;
  bool counts = false;
  /// The operations over which the card counts its charges.
  std::optional<std::uint64_t> charges;
  /// Connections start with the default minimum of memory, and the busy ones borrow the rest.
  bool borrow = false;
  std::optional<Footprinted> footprint;
};

/// Exits after --help, and with status 2 after a mistake.
Options parse_options(int count, char** arguments);

}  // namespace ibrelay::bench
