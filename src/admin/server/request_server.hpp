#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "admin/protocol/stream.hpp"
#include "base/os/loop.hpp"

namespace ibrelay::admin {

/// Answers one request on each connection, each on its own thread. A request's size and time are
/// limited. When the server is full, a new caller displaces the oldest one that is still sending
/// its request or reading its reply.
class RequestServer final : private os::Loop {
 public:
  static constexpr std::size_t max_callers = 32;

  struct Protocol {
    /// The name of the accepting thread.
    std::string name;
    /// The texts that end a request.
    std::vector<std::string_view> delimiters;
    std::size_t max_bytes = 8192;
    /// The time that a caller has to send its request, and again to read the reply.
    os::Duration timeout = std::chrono::seconds(10);
    /// Returns the reply. It is also called for a request that is too long or too slow, to word the
    /// error.
    std::function<std::string(const Received&)> respond;
  };

  /// `listener` must be non-blocking, and outlive this.
  RequestServer(int listener, Protocol protocol);
  /// Waits for the replies that are still being computed.
  ~RequestServer() override;

 private:
  struct Caller {
    os::Descriptor socket;
    std::atomic<bool> being_answered = false;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return accept_paused_ ? -1 : listener_; }
  bool make_room();
  void serve(Caller& caller) const;

  int listener_;
  Protocol protocol_;
  bool accept_paused_ = false;
  std::list<Caller> callers_;
  std::optional<os::Thread> acceptor_;
};

}  // namespace ibrelay::admin
