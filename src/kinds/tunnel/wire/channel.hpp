#pragma once

#include <deque>
#include <vector>

#include "base/os/pages.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::wire {

/// One end of a link: a QP that carries messages, and never makes its caller wait.
class Channel {
 public:
  static constexpr std::uint32_t window = 32;
  static constexpr std::size_t buffer_bytes = largest_message * 2 * window;
  /// A peer that leaves this many messages unread has failed.
  static constexpr std::size_t most_waiting = 16384;

  /// Leaves the QP in INIT with its receives posted. Throws Error.
  Channel(ibv_context* context, const QpTransition& init, void* qp_context);

  [[nodiscard]] const QueuePair& qp() const { return qp_; }
  /// Readable when receive() has work.
  [[nodiscard]] int fd() const { return events_->fd; }

  void send(const Message& message);
  /// The messages that have come. Afterwards, check failure().
  std::vector<Message> receive();
  /// Whether the peer's device has acknowledged every message.
  [[nodiscard]] bool is_idle() const { return confirmed_ == sent_ && waiting_.empty(); }
  /// Why the channel carries no more. Empty while it works.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  /// Receives have the first `window` slots, and sends the rest.
  [[nodiscard]] std::span<std::byte, largest_message> slot(std::uint64_t index) const;
  [[nodiscard]] ibv_sge buffer(std::uint64_t index, std::size_t length) const;
  void post_receive(std::uint64_t index);
  void post_waiting();
  void fail(std::string why);

  os::Pages pages_;
  ProtectionDomain domain_;
  MemoryRegion region_;
  CompletionChannel events_;
  CompletionQueue cq_;
  QueuePair qp_;

  std::deque<Message> waiting_;
  std::uint64_t sent_ = 0;
  std::uint64_t confirmed_ = 0;
  std::string failure_;
};

}  // namespace ibrelay::wire
