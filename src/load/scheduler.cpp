#include "load/scheduler.hpp"

#include <algorithm>

namespace ibrelay::load {
namespace {

constexpr int longest_sleep_ms = 100;
/// While spinning, descriptors bring only connection events. A look costs a system call, which
/// must stay too rare to show in the 99.9th percentile.
constexpr std::chrono::milliseconds spinning_look_interval(20);

}  // namespace

Scheduler::Scheduler(bool sleeps, int other)
    : sleeps_(sleeps), descriptors_{{.fd = other, .events = POLLIN}} {}

void Scheduler::add(Session& session) {
  entries_.push_back({&session});
  descriptors_.insert(descriptors_.end() - 1,
                      {.fd = session.connection().descriptor(), .events = POLLIN});
}

void Scheduler::remove(const Session& session) {
  const auto entry = std::ranges::find(entries_, &session, &Entry::session);
  descriptors_.erase(descriptors_.begin() + (entry - entries_.begin()));
  entries_.erase(entry);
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
    outcome.other_is_readable = look_at_descriptors(all_asleep);
  }
  return outcome;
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
  const int ready = poll(descriptors_.data(), descriptors_.size(), may_wait ? longest_sleep_ms : 0);
  if (ready < 0 && errno != EINTR) throw Error("poll", errno);
  if (ready <= 0) {
    next_look_ = Clock::now() + spinning_look_interval;
    return false;
  }
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (descriptors_[index].revents == 0) continue;
    entries_[index].rest = Rest::busy;
    if (!sleeps_) entries_[index].session->connection().update();
  }
  return descriptors_.back().revents != 0;
}

}  // namespace ibrelay::load
