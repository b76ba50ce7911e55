#pragma once

#include <deque>
#include <vector>

#include "base/os/pages.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::wire {

/// One end of a link: an RC QP that carries wire messages. No call blocks, since messages that do
/// not fit in the send queue are queued in memory.
class Channel {
 public:
  static constexpr std::uint32_t window = 32;
  static constexpr std::size_t buffer_bytes = largest_message * 2 * window;
  /// The channel fails when this many messages are queued, since the peer has stopped reading.
  static constexpr std::size_t max_queued = 16384;

  /// Leaves the QP in INIT with its receives posted. Throws Error.
  Channel(ibv_context* context, const QpTransition& init, void* qp_context);

  [[nodiscard]] const QueuePair& qp() const { return qp_; }
  /// Readable when receive() has work.
  [[nodiscard]] int fd() const { return events_->fd; }

  void send(const Message& message);
  /// Returns the messages that have arrived. Check failure() afterwards.
  std::vector<Message> receive();
  /// Whether the peer's device has acknowledged every message.
  [[nodiscard]] bool is_idle() const { return confirmed_ == sent_ && waiting_.empty(); }
  /// Why the channel failed. Empty while it works.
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
