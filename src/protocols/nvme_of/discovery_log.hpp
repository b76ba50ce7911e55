#pragma once

#include <set>

#include "protocols/nvme_of/format.hpp"
#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// Edits the discovery log, so that a host sees the relay's addresses, and only the subsystems that
/// the route offers.
class DiscoveryLog {
 public:
  /// `context` must outlive this object.
  explicit DiscoveryLog(const AdapterContext& context) : context_(context) {}

  /// Turns a host's Get Log Page into the command to send to the target, and sets `offset` to the
  /// one that the host asked for. Returns a fault or null.
  const char* redirect(Bytes message, Region& region, std::uint64_t& offset) const;
  /// Saves a read that now names its staged copy, so that follow_up() can repeat it.
  void on_staged(Bytes message);
  /// Whether the completion with this id must go to follow_up().
  [[nodiscard]] bool awaits(std::uint16_t id) const;
  std::uint32_t follow_up(Bytes slot, Bytes staged);
  /// Edits the log in `staged`, and moves to its start the `length` bytes that the host asked for
  /// at `offset`.
  void edit_for_host(Bytes staged, std::uint64_t offset, std::uint32_t length,
                     AdapterEvents& events);

 private:
  /// Whether entries are removed or added, in which case the host's offsets differ from the
  /// target's.
  [[nodiscard]] bool is_rebuilt() const {
    return !context_.access.subsystems.empty() || !context_.subsystems.empty();
  }
  [[nodiscard]] std::uint32_t max_entries() const {
    return context_.settings.max_io_size / entry::size - 1;
  }
  std::uint32_t list_subsystems(Bytes log, AdapterEvents& events) const;
  std::uint32_t keep_offered(Bytes log, AdapterEvents& events);
  void warn_of_truncation(AdapterEvents& events) const;
  void rewrite_entry(Bytes record, AdapterEvents& events);
  void report_unrouted(const std::string& target, AdapterEvents& events);

  const AdapterContext& context_;
  std::set<std::string> reported_;

  // The state of the one read of a filtered log that can be outstanding at the target.
  bool is_fetching_ = false;
  std::array<std::byte, command::size> fetch_{};
  std::uint32_t entries_fetched_ = 0;
};

}  // namespace ibrelay::protocols::nvme_of
