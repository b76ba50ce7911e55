#pragma once

#include <set>

#include "protocols/nvme_of/format.hpp"
#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// The discovery log as a host should see it: leading through the relay, and only to what the route
/// offers.
class DiscoveryLog {
 public:
  /// `surroundings` must outlive this.
  explicit DiscoveryLog(const Surroundings& surroundings) : surroundings_(surroundings) {}

  /// Changes a host's read into the one that the target should get. Returns a fault or null.
  const char* redirect(Bytes message, Region& region, std::uint64_t& offset) const;
  /// Takes note of a read that has been given its staging.
  void on_staged(Bytes message);
  /// Whether the completion with this id must go to follow_up().
  [[nodiscard]] bool awaits(std::uint16_t id) const;
  std::uint32_t follow_up(Bytes slot, Bytes staged);
  /// Leaves at the start of `staged` the `length` bytes that the host wanted from `offset`.
  void present(Bytes staged, std::uint64_t offset, std::uint32_t length, Notices& notices);

 private:
  /// Entries are left out or added, so that a host's offset is not the target's.
  [[nodiscard]] bool is_rebuilt() const {
    return !surroundings_.access.subsystems.empty() || !surroundings_.subsystems.empty();
  }
  [[nodiscard]] std::uint32_t most_entries() const {
    return surroundings_.settings.max_io_size / entry::size - 1;
  }
  std::uint32_t list_subsystems(Bytes log, Notices& notices) const;
  std::uint32_t keep_offered(Bytes log, Notices& notices);
  void warn_of_length(Notices& notices) const;
  void rewrite_entry(Bytes record, Notices& notices);
  void report_unrouted(const std::string& target, Notices& notices);

  const Surroundings& surroundings_;
  std::set<std::string> reported_;

  // The one read of a filtered log that is at the target.
  bool is_fetching_ = false;
  std::array<std::byte, command::size> fetch_{};
  std::uint32_t entries_fetched_ = 0;
};

}  // namespace ibrelay::protocols::nvme_of
