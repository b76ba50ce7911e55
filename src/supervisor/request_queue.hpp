#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/os/descriptor.hpp"

namespace ibrelay::supervisor {

/// Sends requests over one of an engine's sockets, in order and one at a time. It has a thread of
/// its own, so a frozen engine holds up no caller, and gets its requests when it runs again.
class RequestQueue {
 public:
  using Json = nlohmann::json;

  struct Request {
    Json body;
    std::promise<Json> promise;
    /// The reply is null if the engine has gone.
    std::future<Json> reply = promise.get_future();
  };
  using Handle = std::shared_ptr<Request>;

  enum class Delivery : std::uint8_t {
    /// The request is sent even if nobody waits for the reply, because it changes the engine.
    always,
    /// The request is dropped if its handle is released before it is sent, so that queries do not
    /// pile up.
    if_awaited,
  };

  /// The hooks are called on the queue's thread.
  struct Hooks {
    /// Sees each reply, and may replace it, before the caller does.
    std::function<void(Json& reply)> on_reply;
    /// Called when is_overdue() changes. May be empty.
    std::function<void(bool overdue)> on_overdue;
  };

  RequestQueue(os::Descriptor socket, Hooks hooks);
  ~RequestQueue();

  Handle send(Json body, Delivery delivery);
  [[nodiscard]] bool is_idle() const;
  /// Whether the outstanding request has had no reply for 0.7 s, or for 30 s if it is the first.
  [[nodiscard]] bool is_overdue() const { return overdue_; }

 private:
  struct Entry {
    Handle request;
    Delivery delivery;
  };

  void drop_abandoned();
  void run();
  Json exchange(const Json& body);
  void set_overdue(bool overdue);

  os::Descriptor socket_;
  Hooks hooks_;
  bool has_replied_ = false;
  std::atomic<bool> overdue_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> waiting_;
  bool busy_ = false;
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace ibrelay::supervisor
