#pragma once

#include <cstdint>

namespace ibrelay::worker {

enum class WorkKind : std::uint8_t { receive, send, probe, server_receive, server_send };

/// A wr_id: from the top, a generation, a task's index, a kind and a sequence number. It is all
/// that a failed completion reliably carries, and a late one matches no task's generation.
class WorkId {
 public:
  static constexpr unsigned sequence_bits = 16;
  static constexpr unsigned kind_bits = 4;
  static constexpr unsigned index_bits = 20;

  constexpr WorkId() = default;
  constexpr explicit WorkId(std::uint64_t value) : value_(value) {}

  static constexpr WorkId first_of_task(std::uint32_t index) {
    return WorkId(std::uint64_t{index} << index_shift);
  }
  [[nodiscard]] constexpr WorkId next_generation() const {
    return WorkId(value_ + (std::uint64_t{1} << (index_shift + index_bits)));
  }
  /// The wr_id for one of this task's requests.
  [[nodiscard]] constexpr std::uint64_t with(WorkKind kind, std::uint16_t sequence) const {
    return value_ | static_cast<std::uint64_t>(kind) << sequence_bits | sequence;
  }

  [[nodiscard]] constexpr std::uint16_t sequence() const {
    return static_cast<std::uint16_t>(value_);
  }
  [[nodiscard]] constexpr WorkKind kind() const {
    return static_cast<WorkKind>((value_ >> sequence_bits) & ((1U << kind_bits) - 1));
  }
  [[nodiscard]] constexpr std::uint32_t index() const {
    return static_cast<std::uint32_t>(value_ >> index_shift) & ((1U << index_bits) - 1);
  }

  [[nodiscard]] constexpr bool same_task(WorkId other) const {
    return (value_ ^ other.value_) >> index_shift == 0;
  }
  [[nodiscard]] constexpr bool same_task_and_kind(WorkId other) const {
    return (value_ ^ other.value_) >> sequence_bits == 0;
  }

 private:
  static constexpr unsigned index_shift = sequence_bits + kind_bits;

  std::uint64_t value_ = 0;
};

}  // namespace ibrelay::worker
