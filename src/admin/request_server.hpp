#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "admin/stream.hpp"
#include "base/os/loop.hpp"

namespace ibrelay::admin {

/// Answers one request on each connection, each on a thread of its own. Everything a caller can
/// take is bounded, and a new caller displaces the oldest that is still sending or reading.
class RequestServer final : private os::Loop {
 public:
  static constexpr std::size_t most_callers = 32;

  struct Protocol {
    /// For its threads.
    std::string name;
    /// What ends a request.
    std::string reason;
    std::size_t most_bytes = 8192;
    /// To send the request, and again to read the reply.
    os::Duration patience = std::chrono::seconds(10);
    /// Also words the refusal of a request that is too long or too slow.
    std::function<std::string(const Received&)> respond;
  };

  /// `listener` must be non-blocking, and outlive this.
  RequestServer(int listener, Protocol protocol);
  /// Waits for the answers that are being worked out.
  ~RequestServer() override;

 private:
  struct Caller {
    os::Descriptor socket;
    std::atomic<bool> being_answered = false;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return resting_ ? -1 : listener_; }
  bool make_room();
  void serve(Caller& caller) const;

  int listener_;
  Protocol protocol_;
  bool resting_ = false;
  std::list<Caller> callers_;
  std::optional<os::Thread> acceptor_;
};

}  // namespace ibrelay::admin
