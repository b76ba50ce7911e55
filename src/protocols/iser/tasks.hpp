#pragma once

#include <vector>

#include "protocols/adapter.hpp"

namespace ibrelay::protocols::iser {

/// A request that awaits its response.
struct Task {
  /// Its place among all the connection's tasks, from 1. Zero marks a free entry.
  std::uint64_t serial = 0;
  std::uint64_t lun = 0;
  std::uint32_t tag = 0;
  /// For task management.
  std::uint32_t referenced_tag = 0;
  std::uint8_t function = 0;
  std::uint8_t opcode = 0;
  bool is_immediate = false;
};

/// A connection's tasks, and the command window that keeps them within the route's depth.
class Tasks {
 public:
  /// Room for the requests that are outside the window: logins, task management and logouts.
  static constexpr std::uint32_t immediate_allowance = 4;

  explicit Tasks(std::uint32_t depth);

  /// Returns the entry's index, or nothing if the initiator has gone beyond its window.
  std::optional<std::size_t> begin(Bytes message);
  Task end(std::size_t index);
  /// Ends the commands that a task management function has aborted. They get no response.
  void end_aborted(const Task& management, Notices& notices);
  [[nodiscard]] bool has(std::uint32_t tag) const;

  /// Lowers the window that a target's PDU grants.
  void narrow_window(Bytes reply) const;

 private:
  std::vector<Task> entries_;
  std::vector<std::size_t> free_entries_;
  std::uint64_t last_serial_ = 0;
  std::uint32_t next_number_ = 0;
  /// How many more numbered requests fit.
  std::uint32_t room_;
};

}  // namespace ibrelay::protocols::iser
