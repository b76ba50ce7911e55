#include "base/log/writer.hpp"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

namespace ibrelay::log {
namespace {

/// Writes the line in one call if it can, so that the lines of several processes do not interleave.
void write_line(int descriptor, std::string_view line) {
  while (!line.empty()) {
    const ssize_t count = ::write(descriptor, line.data(), line.size());
    if (count >= 0) {
      line.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd room{descriptor, POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace

struct Writer::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  /// The first line stays in the queue while it is being written, so that flush() waits for it.
  std::deque<std::string> lines;
  std::size_t bytes = 0;
  std::uint64_t dropped = 0;
  std::string drop_notice;
  bool closed = false;

  void push(std::string line) {
    bytes += line.size();
    lines.push_back(std::move(line));
  }

  void write_until_closed(int descriptor) {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return closed || !lines.empty(); });
      if (closed) return;
      const std::string& line = lines.front();
      lock.unlock();
      write_line(descriptor, line);
      lock.lock();
      bytes -= line.size();
      lines.pop_front();
      if (lines.empty() && std::exchange(dropped, 0) != 0) push(std::exchange(drop_notice, {}));
      if (lines.empty()) changed.notify_all();
    }
  }
};

Writer::Writer(int descriptor) : queue_(std::make_shared<Queue>()) {
  std::thread thread([queue = queue_, descriptor] { queue->write_until_closed(descriptor); });
  pthread_setname_np(thread.native_handle(), "log");
  thread.detach();
}

Writer::~Writer() {
  flush();
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
}

void Writer::write(std::string line, const DropNotice& notice) {
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->dropped != 0 || queue_->bytes >= max_queued_bytes) {
    queue_->drop_notice = notice(++queue_->dropped);
    return;
  }
  queue_->push(std::move(line));
  queue_->changed.notify_all();
}

void Writer::flush() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::seconds(1), [this] { return queue_->lines.empty(); });
}

}  // namespace ibrelay::log
