#pragma once

#include "peers/pattern.hpp"

// Requests and replies in the wire formats of the staged protocols, written from their
// specifications and sharing nothing with the adapters.
namespace ibrelay::model {

enum class Transfer : std::uint8_t { none, to_server, to_client };

struct Extent {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;
};

struct Command {
  /// Its place among its connection's commands.
  std::uint32_t serial = 0;
  /// Unique among those outstanding, and used again at once.
  std::uint32_t id = 0;
  Transfer transfer = Transfer::none;
  std::vector<Extent> extents;
};

struct Dialect {
  std::uint32_t most_extents = 1;
  /// Whether commands alternate between the two transfers, and none is without data.
  bool alternates = false;
  /// The length of what the first command must bring, if anything.
  std::uint32_t opening_length = 0;

  Bytes (*request)(const Command& command) = nullptr;
  /// `arrivals` is how many requests came before this one.
  Command (*read_request)(std::span<const std::byte> bytes, std::uint32_t arrivals) = nullptr;
  Bytes (*reply)(const Command& command, std::uint16_t controller) = nullptr;
  std::uint32_t (*id_of_reply)(std::span<const std::byte> bytes) = nullptr;
};

extern const Dialect rping_dialect;
extern const Dialect nvme_dialect;
extern const Dialect nfs_dialect;

/// The private data of an NVMe connect request, and of an accept.
Bytes nvme_greeting(std::uint32_t queue, std::uint32_t depth, std::uint16_t controller);
inline Bytes nvme_welcome() { return Bytes(32); }
Bytes nvme_connect_data(std::string_view host, std::string_view subsystem,
                        std::uint16_t controller);
/// The completion of a queue's first command, with the whole status field.
Bytes nvme_refusal(std::uint32_t queue, std::uint16_t status);

}  // namespace ibrelay::model
