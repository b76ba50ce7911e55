#pragma once

#include <vector>

#include "protocols/adapter.hpp"

namespace ibrelay::protocols::iser {

/// A request that awaits its response.
struct Task {
  /// Numbers the connection's tasks in order of arrival, from 1. Zero marks a free entry.
  std::uint64_t serial = 0;
  std::uint64_t lun = 0;
  std::uint32_t tag = 0;
  /// Only a task management request uses `referenced_tag` and `function`.
  std::uint32_t referenced_tag = 0;
  std::uint8_t function = 0;
  std::uint8_t opcode = 0;
  bool is_immediate = false;
};

/// A connection's outstanding tasks, and the command window that limits them to max_queue_depth.
class Tasks {
 public:
  /// Extra entries for immediate requests, which are outside the window: logins, task management
  /// and logouts.
  static constexpr std::uint32_t max_immediate = 4;

  explicit Tasks(std::uint32_t depth);

  /// Returns the entry's index, or nothing if the initiator has gone beyond its window.
  std::optional<std::size_t> begin(Bytes message);
  Task end(std::size_t index);
  /// Ends the commands that a task management function has aborted. They get no response.
  void end_aborted(const Task& management, AdapterEvents& events);
  [[nodiscard]] bool has(std::uint32_t tag) const;

  /// Lowers MaxCmdSN in a PDU from the target, so that the initiator sends no more than fits.
  void narrow_window(Bytes reply) const;

 private:
  std::vector<Task> entries_;
  std::vector<std::size_t> free_entries_;
  std::uint64_t last_serial_ = 0;
  std::uint32_t next_cmd_sn_ = 0;
  /// How many more non-immediate requests fit in the window.
  std::uint32_t free_in_window_;
};

}  // namespace ibrelay::protocols::iser
