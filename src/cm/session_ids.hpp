#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/os/descriptor.hpp"

namespace ibrelay::cm {

/// Counts sessions from 1. The count is in memory that a supervisor shares with its engines, so
/// every id is short and unique, whichever process starts the session.
class SessionIds {
 public:
  /// Starts a new count. Throws Error, as the other constructor does.
  SessionIds();
  /// Joins the count of which `file` is a copy of fd().
  explicit SessionIds(os::Descriptor file);

  std::uint64_t next() { return ++*last_; }
  [[nodiscard]] int fd() const { return file_.get(); }

 private:
  using Count = std::atomic<std::uint64_t>;
  static_assert(Count::is_always_lock_free, "a lock would not work between processes");
  struct Unmap {
    void operator()(Count* count) const noexcept;
  };

  os::Descriptor file_;
  std::unique_ptr<Count, Unmap> last_;
};

}  // namespace ibrelay::cm
