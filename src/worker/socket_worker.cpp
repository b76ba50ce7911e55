#include "worker/socket_worker.hpp"

#include <sys/epoll.h>

#include <array>

namespace ibrelay::worker {
namespace {

constexpr int most_in_one_turn = 64;

/// Runs one turn's worth of a mailbox.
void run_some(os::Mailbox<SocketWorker::Action>& mailbox) {
  for (int count = 0; count < most_in_one_turn; ++count) {
    const std::optional<SocketWorker::Action> action = mailbox.receive();
    if (!action) return;
    (*action)();
  }
}

}  // namespace

SocketWorker::SocketWorker(os::Watches& watches, const os::Launcher& launch) {
  poller_.add(orders_.fd());
  thread_ = launch(*this, "sockets", std::nullopt);
  watches.add(reports_.fd(), [this] { run_reports(); });
}

void SocketWorker::run_reports() {
  reports_.clear_wakeup();
  run_some(reports_);
  if (!reports_.empty()) reports_.ring();
}

int SocketWorker::watch(const os::Descriptor& socket, std::uint32_t events,
                        std::shared_ptr<Task> task) {
  epoll_event interest{.events = events | EPOLLET, .data = {.fd = socket.get()}};
  if (epoll_ctl(poller_.fd(), EPOLL_CTL_ADD, socket.get(), &interest) != 0) return errno;
  tasks_[socket.get()] = std::move(task);
  return 0;
}

void SocketWorker::forget(const os::Descriptor& socket) {
  poller_.remove(socket.get());
  tasks_.erase(socket.get());
  due_.erase(socket.get());
}

os::TimePoint SocketWorker::turn(const os::Clock& /*clock*/) {
  orders_.clear_wakeup();
  run_some(orders_);
  collect_events();
  for (const auto& [socket, events] : std::exchange(due_, {})) {
    const auto found = tasks_.find(socket);
    if (found != tasks_.end() && found->second->serve(socket, events)) due_[socket] = 0;
  }
  return due_.empty() && orders_.empty() ? os::never : os::at_once;
}

void SocketWorker::collect_events() {
  std::array<epoll_event, most_in_one_turn> events;
  const int count = epoll_wait(poller_.fd(), events.data(), most_in_one_turn, 0);
  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    const int socket = event.data.fd;
    due_[socket] |= event.events;
  }
}

}  // namespace ibrelay::worker
