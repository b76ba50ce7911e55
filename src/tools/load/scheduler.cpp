#include "tools/load/scheduler.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>

namespace ibrelay::load {
namespace {

constexpr int max_sleep_ms = 100;
// While the scheduler spins, descriptors deliver only connection events. They are polled often
// while such events arrive, and then so seldom that the system call does not show in the 99.9th
// percentile.
constexpr Clock::duration min_poll_interval = std::chrono::microseconds(50);
constexpr Clock::duration max_poll_interval = std::chrono::milliseconds(50);

}  // namespace

Scheduler::Scheduler(bool sleeps, const Listener* listener)
    : sleeps_(sleeps), epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
  if (listener != nullptr) watch(listener->descriptor(), nullptr);
}

void Scheduler::add(Session& session) {
  std::list<Entry> added{{&session}};
  watch(session.connection().descriptor(), &added.front());
  entries_.splice(entries_.end(), added);
}

void Scheduler::remove(Session& session) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, session.connection().descriptor(), nullptr);
  entries_.remove_if([&](const Entry& entry) { return entry.session == &session; });
}

void Scheduler::wake_all() {
  for (Entry& entry : entries_) entry.state = State::busy;
}

Scheduler::Outcome Scheduler::turn() {
  Outcome outcome;
  bool all_asleep = true;
  for (Entry& entry : entries_) {
    outcome.progressed |= entry.state != State::asleep && give_turn(entry);
    all_asleep &= entry.state == State::asleep;
  }
  if (sleeps_ || all_asleep || Clock::now() >= next_poll_) {
    outcome.listener_is_readable = poll_descriptors(all_asleep);
  }
  return outcome;
}

void Scheduler::watch(int descriptor, Entry* entry) const {
  epoll_event interest{.events = EPOLLIN, .data = {.ptr = entry}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &interest) != 0) {
    throw Error("epoll_ctl", errno);
  }
}

bool Scheduler::give_turn(Entry& entry) const {
  if (entry.session->turn()) {
    entry.state = State::busy;
    return true;
  }
  if (entry.state == State::armed) {
    entry.state = State::asleep;
  } else if (sleeps_) {
    entry.session->connection().arm();
    entry.state = State::armed;
  }
  return false;
}

bool Scheduler::poll_descriptors(bool may_wait) {
  std::array<epoll_event, 256> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), may_wait ? max_sleep_ms : 0);
  if (count < 0 && errno != EINTR) throw Error("epoll_wait", errno);

  poll_interval_ = std::clamp(count > 0 ? Clock::duration() : poll_interval_ * 2, min_poll_interval,
                              max_poll_interval);
  next_poll_ = Clock::now() + poll_interval_;

  bool listener_is_readable = false;
  for (const epoll_event& event : std::span(events.begin(), events.begin() + std::max(count, 0))) {
    auto* entry = static_cast<Entry*>(event.data.ptr);
    if (entry == nullptr) {
      listener_is_readable = true;
    } else if (sleeps_) {
      entry->state = State::busy;
    } else {
      entry->session->connection().update();
    }
  }
  return listener_is_readable;
}

}  // namespace ibrelay::load
