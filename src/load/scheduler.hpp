#pragma once

#include <poll.h>

#include <cstdint>
#include <vector>

#include "load/session.hpp"

namespace ibrelay::load {

/// Gives turns to sessions on one thread, and either spins or sleeps when none has work.
class Scheduler {
 public:
  struct Outcome {
    bool progressed = false;
    bool other_is_readable = false;
  };

  /// `other` is one more descriptor to watch.
  explicit Scheduler(bool sleeps, int other = -1);

  void add(Session& session);
  void remove(const Session& session);
  /// For work that no completion announces.
  void wake_all();

  /// Sleeps for at most a tenth of a second.
  Outcome turn();

 private:
  enum class Rest : std::uint8_t { busy, armed, asleep };
  struct Entry {
    Session* session;
    Rest rest = Rest::busy;
  };

  bool give_turn(Entry& entry) const;
  bool look_at_descriptors(bool may_wait);

  bool sleeps_;
  std::vector<Entry> entries_;
  /// One for each entry, and then the other.
  std::vector<pollfd> descriptors_;
  Clock::time_point next_look_;
};

}  // namespace ibrelay::load
