#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/os/loop.hpp"
#include "base/os/mailbox.hpp"
#include "base/os/watches.hpp"

namespace ibrelay::worker {

/// The thread that moves the bytes of every TCP and UDP route.
class SocketWorker final : public os::Loop {
 public:
  using Action = std::function<void()>;

  /// Work on some sockets. Only the socket worker's thread calls it.
  class Task {
   public:
    virtual ~Task() = default;
    /// Does a bounded amount of work. `events` are epoll's, and are edge-triggered. Returns whether
    /// the task needs another turn even if no new event comes.
    virtual bool serve(int socket, std::uint32_t events) = 0;
  };

  /// Throws Error if its thread cannot start.
  SocketWorker(os::Watches& watches, const os::Launcher& launch);

  /// Runs `action` on the socket worker's thread. Only the control thread may call it, and the
  /// action runs after all that were posted before.
  void post(Action action) { orders_.send(std::move(action)); }

  // For the socket worker's thread.
  /// Runs `action` on the control thread, after all that were reported before.
  void report(Action action) { reports_.send(std::move(action)); }
  /// Returns an errno value, or zero.
  int watch(const os::Descriptor& socket, std::uint32_t events, std::shared_ptr<Task> task);
  void forget(const os::Descriptor& socket);

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return poller_.fd(); }

 private:
  void collect_events();
  void run_reports();

  os::Mailbox<Action> orders_;
  os::Mailbox<Action> reports_;
  os::Poller poller_;
  std::map<int, std::shared_ptr<Task>> tasks_;
  /// The sockets to serve in the next turn, with their events.
  std::map<int, std::uint32_t> due_;
  std::unique_ptr<os::Thread> thread_;
};

}  // namespace ibrelay::worker
