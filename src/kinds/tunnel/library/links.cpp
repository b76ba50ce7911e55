#include "kinds/tunnel/library/links.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

using namespace std::chrono_literals;

/// Once one relay has answered, a program's start waits no longer than this for the others.
constexpr auto slow_relay_timeout = 1s;

}  // namespace

Links::Links(Runtime& runtime, Settings settings, PortViews& views, const os::Poller& poller)
    : runtime_(runtime),
      settings_(std::move(settings)),
      views_(views),
      poller_(poller),
      relays_(settings_.relays.size()) {}

os::TimePoint Links::serve() {
  for (const LinkPointer& link : std::vector(open_)) serve(link);
  os::TimePoint due = os::never;
  for (std::size_t index = 0; Relay & relay : relays_) {
    if (!relay.link && runtime_.now() >= relay.next_attempt) {
      relay.link = std::make_shared<RelayLink>(index, settings_, views_, poller_, runtime_.now());
    }
    if (relay.link && !relay.link->takes_new_work()) serve(LinkPointer(relay.link));
    due = std::min(due, relay.link ? relay.link->due() : relay.next_attempt);
    ++index;
  }
  for (const LinkPointer& link : open_) due = std::min(due, link->due());
  return due;
}

void Links::serve(const LinkPointer& link) {
  Relay& relay = relays_[link->relay];
  const std::vector<wire::Message> messages = link->serve(runtime_.now());
  const bool was_open = std::ranges::count(open_, link) != 0;
  if (!was_open && link->view() != nullptr) {
    open_.push_back(link);
    relay = {.link = link, .has_answered = true};
    first_link_up_ = std::min(first_link_up_, runtime_.now());
    for (LinkObserver* observer : observers_) observer->on_up(link);
  }
  for (const wire::Message& message : messages) {
    for (LinkObserver* observer : observers_) observer->on_message(link, message);
  }
  if (link->state() == RelayLink::State::down && std::erase(open_, link) != 0) {
    for (LinkObserver* observer : observers_) observer->on_down(link);
  }
  if (link != relay.link || link->state() < RelayLink::State::retiring) return;
  attempt_later(relay,
                link->state() == RelayLink::State::down ? link->failure() : "it is retiring");
}

void Links::attempt_later(Relay& relay, std::string failure) {
  relay = {.next_attempt = runtime_.now() + relay.backoff,
           .backoff = std::clamp<os::Duration>(2 * relay.backoff, 100ms, 2s),
           .failure = std::move(failure),
           .has_answered = true};
}

bool Links::all_have_answered() const { return std::ranges::all_of(relays_, &Relay::has_answered); }

bool Links::await_start() {
  if (has_started_) return true;
  Runtime::Guard guard = runtime_.lock();
  runtime_.wait_until(guard, [this] {
    return all_have_answered() ||
           (first_link_up_ != os::never && runtime_.now() >= first_link_up_ + slow_relay_timeout);
  });
  has_started_ = first_link_up_ != os::never;
  if (!has_started_) runtime_.warn("no relay can be used. " + failures());
  return has_started_;
}

void Links::await_all() {
  Runtime::Guard guard = runtime_.lock();
  runtime_.wait_until(guard, [this] { return all_have_answered(); });
}

std::vector<LinkPointer> Links::usable(const PortView* view) const {
  std::vector<LinkPointer> links;
  for (const Relay& relay : relays_) {
    if (!relay.link || !relay.link->takes_new_work()) continue;
    if (view == nullptr || relay.link->view() == view) links.push_back(relay.link);
  }
  return links;
}

std::string Links::failure_of(std::size_t relay) const {
  const Relay& entry = relays_.at(relay);
  if (entry.link && entry.link->takes_new_work()) return {};
  return entry.failure.empty() ? "it has not answered yet" : entry.failure;
}

std::string Links::failures() const {
  std::string text;
  for (std::size_t index = 0; index < relays_.size(); ++index) {
    const std::string failure = failure_of(index);
    if (failure.empty()) continue;
    text += fmt::format("{}Relay {}: {}.", text.empty() ? "" : " ", relays()[index].to_string(),
                        failure);
  }
  return text;
}

}  // namespace ibrelay::host
