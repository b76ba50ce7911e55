#include "kinds/tunnel/library/links.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

using namespace std::chrono_literals;

/// Once one relay has answered, a program's start waits no longer than this for the others.
constexpr auto straggler_patience = 1s;

}  // namespace

Links::Links(Core& core, Settings settings, PortViews& views, const os::Poller& poller)
    : core_(core),
      settings_(std::move(settings)),
      views_(views),
      poller_(poller),
      relays_(settings_.relays.size()) {}

os::TimePoint Links::serve() {
  for (const LinkPointer& link : std::vector(open_)) serve(link);
  os::TimePoint due = os::never;
  for (std::size_t index = 0; Relay & relay : relays_) {
    if (!relay.link && core_.now() >= relay.next_attempt) {
      relay.link = std::make_shared<RelayLink>(index, settings_, views_, poller_, core_.now());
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
  const std::vector<wire::Message> messages = link->serve(core_.now());
  const bool was_open = std::ranges::count(open_, link) != 0;
  if (!was_open && link->view() != nullptr) {
    open_.push_back(link);
    relay = {.link = link, .has_answered = true};
    first_welcome_ = std::min(first_welcome_, core_.now());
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
                link->state() == RelayLink::State::down ? link->failure() : "it is stepping aside");
}

void Links::attempt_later(Relay& relay, std::string failure) {
  relay = {.next_attempt = core_.now() + relay.pause,
           .pause = std::clamp<os::Duration>(2 * relay.pause, 100ms, 2s),
           .failure = std::move(failure),
           .has_answered = true};
}

bool Links::all_have_answered() const { return std::ranges::all_of(relays_, &Relay::has_answered); }

bool Links::await_start() {
  if (has_started_) return true;
  Core::Guard guard = core_.enter();
  core_.wait_until(guard, [this] {
    return all_have_answered() ||
           (first_welcome_ != os::never && core_.now() >= first_welcome_ + straggler_patience);
  });
  has_started_ = first_welcome_ != os::never;
  if (!has_started_) core_.complain("no relay can be used. " + failures());
  return has_started_;
}

void Links::await_all() {
  Core::Guard guard = core_.enter();
  core_.wait_until(guard, [this] { return all_have_answered(); });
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
