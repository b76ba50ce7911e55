#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace ibrelay::log {

/// Writes lines to a descriptor from a thread of its own, so that a full pipe or a stalled disk
/// blocks no caller. O_NONBLOCK is no alternative, because files ignore it and it would also affect
/// the other processes that share the descriptor.
class Writer {
 public:
  /// This is enough for the lines that about 10,000 connections log when they close.
  static constexpr std::size_t max_queued_bytes = std::size_t{4} << 20;
  /// Makes the line that stands in for `count` dropped ones.
  using DropNotice = std::function<std::string(std::uint64_t count)>;

  explicit Writer(int descriptor);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  /// Queues a line. Once the queue is full, lines are dropped until it has emptied, and the notice
  /// is then written in their place.
  void write(std::string line, const DropNotice& notice);
  /// Waits until every queued line is written, but for at most a second.
  void flush();

 private:
  struct Queue;

  /// Shared with the thread, which may be stuck in a write when this object ends.
  std::shared_ptr<Queue> queue_;
};

}  // namespace ibrelay::log
