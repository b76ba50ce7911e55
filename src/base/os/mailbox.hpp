#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <utility>

#include "base/os/descriptor.hpp"

namespace ibrelay::os {

inline constexpr std::size_t cache_line = 64;

/// An unbounded queue with one producer thread and one consumer thread. A sender never waits or
/// drops a message, and polling an empty queue costs a single load.
template <typename Message>
class Mailbox {
 public:
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    while (oldest_ != nullptr) delete std::exchange(oldest_, oldest_->next.load());
  }

  void send(Message message) {
    auto* node = new Node{.message = std::move(message)};
    std::exchange(newest_, node)->next.store(node, std::memory_order_release);
    wakeup_.ring();
  }

  [[nodiscard]] bool empty() const noexcept {
    return oldest_->next.load(std::memory_order_acquire) == nullptr;
  }

  std::optional<Message> receive() {
    Node* next = oldest_->next.load(std::memory_order_acquire);
    if (next == nullptr) return std::nullopt;
    delete std::exchange(oldest_, next);
    return std::exchange(next->message, std::nullopt);
  }

  /// The descriptor is readable after a send. Call clear_wakeup() before receiving: clearing it
  /// afterwards could lose the wake-up for a new message.
  [[nodiscard]] int fd() const noexcept { return wakeup_.fd(); }
  void clear_wakeup() const noexcept { wakeup_.clear(); }
  /// Makes the descriptor readable again, for a receiver that leaves some messages to a later turn.
  void ring() const noexcept { wakeup_.ring(); }

 private:
  struct Node {
    std::optional<Message> message;
    std::atomic<Node*> next{nullptr};
  };

  Wakeup wakeup_;
  /// The receiver's end: a node whose message has been taken.
  alignas(cache_line) Node* oldest_ = new Node;
  alignas(cache_line) Node* newest_ = oldest_;
};

}  // namespace ibrelay::os
