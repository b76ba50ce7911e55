#include "tools/load/scheduler.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>

namespace ibrelay::load {
namespace {

constexpr int longest_sleep_ms = 100;
// While spinning, descriptors bring only connection events. Looks are frequent while those come,
// and then become too rare for their system call to show in the 99.9th percentile.
constexpr Clock::duration shortest_look_interval = std::chrono::microseconds(50);
constexpr Clock::duration longest_look_interval = std::chrono::milliseconds(50);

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
  for (Entry& entry : entries_) entry.rest = Rest::busy;
}

Scheduler::Outcome Scheduler::turn() {
  Outcome outcome;
  bool all_asleep = true;
  for (Entry& entry : entries_) {
    outcome.progressed |= entry.rest != Rest::asleep && give_turn(entry);
    all_asleep &= entry.rest == Rest::asleep;
  }
  if (sleeps_ || all_asleep || Clock::now() >= next_look_) {
    outcome.listener_is_readable = look_at_descriptors(all_asleep);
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
    entry.rest = Rest::busy;
    return true;
  }
  if (entry.rest == Rest::armed) {
    entry.rest = Rest::asleep;
  } else if (sleeps_) {
    entry.session->connection().arm();
    entry.rest = Rest::armed;
  }
  return false;
}

bool Scheduler::look_at_descriptors(bool may_wait) {
  std::array<epoll_event, 256> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), may_wait ? longest_sleep_ms : 0);
  if (count < 0 && errno != EINTR) throw Error("epoll_wait", errno);

  look_interval_ = std::clamp(count > 0 ? Clock::duration() : look_interval_ * 2,
                              shortest_look_interval, longest_look_interval);
  next_look_ = Clock::now() + look_interval_;

  bool listener_is_readable = false;
  for (const epoll_event& event : std::span(events.begin(), events.begin() + std::max(count, 0))) {
    auto* entry = static_cast<Entry*>(event.data.ptr);
    if (entry == nullptr) {
      listener_is_readable = true;
    } else if (sleeps_) {
      entry->rest = Rest::busy;
    } else {
      entry->session->connection().update();
    }
  }
  return listener_is_readable;
}

}  // namespace ibrelay::load
