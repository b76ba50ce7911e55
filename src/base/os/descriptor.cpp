#include "base/os/descriptor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

#include "ibrelay/error.hpp"

namespace ibrelay::os {

Wakeup::Wakeup() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") {}

void Wakeup::ring() const noexcept { eventfd_write(fd(), 1); }

void Wakeup::clear() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(fd(), &rings);
}

Poller::Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {}

void Poller::add(int descriptor) const { add(descriptor, EPOLLIN); }

void Poller::add_for_writing(int descriptor) const { add(descriptor, EPOLLOUT); }

void Poller::add(int descriptor, std::uint32_t events) const {
  epoll_event interest{.events = events, .data = {.fd = descriptor}};
  if (epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &interest) != 0) throw Error("epoll_ctl", errno);
}

void Poller::remove(int descriptor) const noexcept {
  epoll_ctl(fd(), EPOLL_CTL_DEL, descriptor, nullptr);
}

std::span<const int> Poller::ready() {
  return {ready_.data(), ready_count_ != 0 ? std::exchange(ready_count_, 0) : fetch(0)};
}

std::size_t Poller::fetch(int timeout_ms) {
  std::array<epoll_event, max_ready> events;
  const int result = epoll_wait(fd(), events.data(), max_ready, timeout_ms);
  const std::size_t count = result > 0 ? static_cast<std::size_t>(result) : 0;
  for (std::size_t index = 0; index < count; ++index) ready_[index] = events[index].data.fd;
  return count;
}

}  // namespace ibrelay::os
