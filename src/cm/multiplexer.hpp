#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "base/os/loop.hpp"
#include "cm/channel.hpp"
#include "cm/service.hpp"

namespace ibrelay::cm {

/// Shares one connection manager among engines in other processes. New clients go to the current
/// engine, and every other event to the engine that it concerns. Any thread may call it.
class Multiplexer final : public os::Loop {
 public:
  using EngineId = std::uint64_t;
  /// How many clients may wait while no engine is reading requests. Any more are rejected.
  static constexpr std::size_t max_waiting = 4096;

  explicit Multiplexer(Service& manager);

  [[nodiscard]] const SessionIds& session_ids() const { return manager_.session_ids; }
  /// Adds an engine. When its socket ends, its peers are disconnected, but the listeners stay.
  void connect(EngineId engine, os::Descriptor socket);
  /// Makes this engine the current one, and sends `superseded` to the previous one. Returns false
  /// if the new engine has exited.
  bool promote(EngineId engine, const Superseded& superseded);
  /// Sends a deadline to an engine that has been superseded. Does nothing if it has exited.
  void retire(EngineId engine, const Superseded& superseded);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return poller_.fd(); }

 private:
  struct Engine {
    Channel<Event, Command> channel;
    std::set<ListenPoint> wanted;
    /// The listening sockets that the engine has asked for and not yet received. Sockets are sent
    /// only to the current engine.
    std::set<ListenPoint> unsent_sockets;
    bool superseded = false;
  };

  /// Forwards one turn's worth of an engine's commands. Returns whether more may be waiting.
  bool read_commands(EngineId id, Engine& engine);
  /// Forwards one turn's worth of the manager's events. Returns whether more may be waiting.
  bool read_events();
  void forward(EngineId id, Engine& engine, const Command& command);
  void forward(const Event& event);
  void offer(const Requested& request);
  void offer_socket(const ListenPoint& point);
  void disconnect(EngineId id);
  void close_if_unwanted(const ListenPoint& point);
  void close_unwanted_listeners();

  std::mutex mutex_;
  Service& manager_;
  os::Poller poller_;
  os::Wakeup changed_;
  std::map<EngineId, Engine> engines_;
  std::optional<EngineId> current_;
  std::map<LegId, EngineId> owners_;
  std::set<ListenPoint> listeners_;
  std::deque<Requested> held_;
};

}  // namespace ibrelay::cm
