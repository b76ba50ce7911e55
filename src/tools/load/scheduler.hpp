#pragma once

#include <cstdint>
#include <list>

#include "ibrelay/descriptor.hpp"
#include "tools/load/session.hpp"

namespace ibrelay::load {

/// Gives turns to sessions on one thread, and either spins or sleeps when none has work.
class Scheduler {
 public:
  struct Outcome {
    bool progressed = false;
    bool listener_is_readable = false;
  };

  explicit Scheduler(bool sleeps, const Listener* listener = nullptr);

  void add(Session& session);
  void remove(Session& session);
  /// Gives every session a turn, for work that no completion announces.
  void wake_all();

  /// Runs the sessions that have work. If none has, sleeps for at most a tenth of a second.
  Outcome turn();

 private:
  enum class State : std::uint8_t { busy, armed, asleep };
  struct Entry {
    Session* session;
    State state = State::busy;
  };

  void watch(int descriptor, Entry* entry) const;
  bool give_turn(Entry& entry) const;
  bool poll_descriptors(bool may_wait);

  bool sleeps_;
  Descriptor epoll_;
  std::list<Entry> entries_;
  Clock::duration poll_interval_{};
  Clock::time_point next_poll_;
};

}  // namespace ibrelay::load
