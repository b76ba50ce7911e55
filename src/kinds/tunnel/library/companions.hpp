#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "kinds/tunnel/library/companion.hpp"
#include "kinds/tunnel/library/links.hpp"

namespace ibrelay::host {

/// Gives each QP a companion that it can share. A companion lasts as long as a QP has it. The
/// caller holds the runtime's lock.
class Companions {
 public:
  /// What QPs must have in common to share a companion.
  struct Key {
    const RelayLink* link;
    const Cq* cq;
    std::uint32_t placement;
    /// The traffic class, the SL, and a flow label that the program has chosen.
    std::tuple<std::uint8_t, std::uint8_t, std::uint32_t> service_class;
    std::uint8_t timeout;
    std::uint8_t retries;

    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): false alarm
  };

  explicit Companions(Runtime& runtime) : runtime_(runtime) {}

  /// If it has to make a new companion, it asks the relay to open that for the QP `user`. Throws
  /// Error.
  std::shared_ptr<Companion> share(const Key& key, const LinkPointer& link, Cq& cq,
                                   const wire::Path& path, std::uint32_t user);
  /// Gives no more QPs this companion.
  void withdraw(const Key& key, const Companion& companion);
  void on(const wire::CompanionClosed& closed, const LinkPointer& link);
  /// The relay can no longer say when it has finished with the program's memory.
  void on_down(const LinkPointer& link);
  /// Pushes the descriptors that companions had no room for. Returns when to call it again.
  os::TimePoint push_backlogs();

 private:
  Runtime& runtime_;
  std::map<Key, std::weak_ptr<Companion>> shared_;
  std::map<std::uint32_t, std::pair<Companion*, const RelayLink*>> by_id_;
};

}  // namespace ibrelay::host
