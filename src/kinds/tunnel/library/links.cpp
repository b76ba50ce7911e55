#include "kinds/tunnel/library/links.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

using namespace std::chrono_literals;

/// Once a port has a link, a program's start waits no longer than this for the port's other relays.
constexpr auto slow_relay_timeout = 1s;
/// A program's start waits no longer than this for a port's first link, if it can do without.
constexpr auto start_timeout = 5s;
constexpr auto relink_timeout = 2s;
constexpr auto totals_timeout = 2s;

}  // namespace

void Links::start() {
  for (Target& target : find_targets(shared_.settings, shared_.ports)) {
    relays_.push_back({std::move(target)});
  }
  knows_targets_ = true;
}

os::TimePoint Links::serve() {
  for (const LinkPointer& link : std::vector(open_)) serve(link);
  os::TimePoint due = os::never;
  for (Relay& relay : relays_) {
    if (!relay.link && runtime_.now() >= relay.next_attempt) {
      relay.link = std::make_shared<RelayLink>(relay.target, shared_, relay.expects_new_link,
                                               runtime_.now());
    }
    if (relay.link && !relay.is_usable()) serve(LinkPointer(relay.link));
    due = std::min(due, relay.link ? relay.link->due() : relay.next_attempt);
  }
  for (const LinkPointer& link : open_) due = std::min(due, link->due());
  announce_standbys();
  return due;
}

void Links::serve(const LinkPointer& link) {
  Relay& relay =
      *std::ranges::find(relays_, &link->target, [](const Relay& each) { return &each.target; });
  const std::vector<wire::Message> messages = link->serve(runtime_.now());
  const bool was_open = std::ranges::count(open_, link) != 0;
  if (!was_open && link->view() != nullptr) {
    open_.push_back(link);
    relay.backoff = {};
    relay.expects_new_link = false;
    last_link_up_ = runtime_.now();
    for (LinkObserver* observer : observers_) observer->on_up(link);
  }
  for (const wire::Message& message : messages) {
    for (LinkObserver* observer : observers_) observer->on_message(link, message);
  }
  if (link->state() == RelayLink::State::down && std::erase(open_, link) != 0) {
    closed_totals_ += link->totals();
    has_lost_totals_ |= link->was_lost();
    for (LinkObserver* observer : observers_) observer->on_down(link);
  }
  if (link == relay.link && link->state() >= RelayLink::State::retiring) attempt_later(relay);
}

void Links::attempt_later(Relay& relay) {
  const LinkPointer link = std::exchange(relay.link, nullptr);
  relay.failure = link->state() == RelayLink::State::down ? link->failure() : "it is retiring";
  relay.is_misconfigured = link->is_misconfigured();
  relay.expects_new_link |= link->expects_new_link();
  relay.next_attempt = runtime_.now() + relay.backoff;
  relay.backoff = std::clamp<os::Duration>(2 * relay.backoff, 100ms, 2s);
}

void Links::announce_standbys() const {
  for (const LinkPointer& link : open_) {
    if (!link->is_draining()) continue;
    link->announce_standby(std::ranges::any_of(
        usable(link->view()), [](const LinkPointer& other) { return !other->is_draining(); }));
  }
}

bool Links::has_waited_enough(os::TimePoint since) const {
  return knows_targets_ && std::ranges::all_of(relays_, [&](const Relay& relay) {
           if (relay.is_usable() || relay.failure) return true;
           const std::optional<LocalPort>& port = relay.target.port;
           const bool has_other_link = port ? shared_.views.find(*port) != nullptr : !open_.empty();
           if (has_other_link) return runtime_.now() >= last_link_up_ + slow_relay_timeout;
           const bool can_do_without = !open_.empty() || relay.target.tunnel;
           return can_do_without && runtime_.now() >= since + start_timeout;
         });
}

bool Links::await_start() {
  if (has_started_) return true;
  Runtime::Guard guard = runtime_.lock();
  const os::TimePoint since = runtime_.now();
  runtime_.wait_until(guard, [&] { return has_started_ || has_waited_enough(since); });
  if (has_started_) return true;
  if (last_link_up_ != os::never) {
    warn_of_ports_shown_as_down();
    return has_started_ = true;
  }
  if (relays_.empty()) {
    runtime_.warn("no relay can be used: " + explain_no_targets());
  } else if (std::ranges::all_of(relays_, &Relay::is_misconfigured)) {
    runtime_.warn("no relay can be used." + explain_failures(nullptr));
  } else if (show_ports_without_relays()) {
    runtime_.warn("until a relay answers, only peers on this fabric can be reached." +
                  explain_failures(nullptr));
    has_started_ = true;
  } else {
    runtime_.warn("no relay can be used." + explain_failures(nullptr) +
                  " On InfiniBand, a program starts without one only if it has hosts.yaml.");
  }
  return has_started_;
}

/// Without hosts.yaml, a RoCE port is shown as it is, which is right unless the other fabric turns
/// out to be InfiniBand. The LID of an InfiniBand port cannot be guessed, and a wrong one would
/// lead a peer to another host.
bool Links::show_ports_without_relays() {
  std::vector<Target> targets;
  for (const Relay& relay : relays_) {
    if (relay.target.port) {
      targets.push_back(relay.target);
      continue;
    }
    for (const auto& entry : shared_.ports.entries()) targets.push_back({.port = entry.port});
  }
  std::erase_if(targets, [](const Target& target) {
    return !target.port ||
           (target.port->is_infiniband && (!target.tunnel || target.port->path.address.dlid == 0));
  });
  for (const Target& target : targets) {
    if (!target.port || shared_.views.find(*target.port) != nullptr) continue;
    shared_.views.add({*target.port, target.tunnel.value_or(wire::TunnelInfo()), target.rail},
                      target.far_subnets);
  }
  return !targets.empty();
}

void Links::warn_of_ports_shown_as_down() {
  for (const Relay& relay : relays_) {
    const std::optional<LocalPort>& port = relay.target.port;
    const auto is_same_relay = [&](const LinkPointer& link) {
      return link->address() == relay.target.relay;
    };
    // A port may be in a relay's `allow` without being cabled to it.
    if (!port || shared_.views.find(*port) != nullptr ||
        std::ranges::any_of(open_, is_same_relay)) {
      continue;
    }
    runtime_.warn(fmt::format("{} is left unused. Relay {}: {}.", port->name(),
                              relay.target.relay.to_string(),
                              relay.failure.value_or("it has not answered yet")));
  }
}

void Links::await_all() {
  Runtime::Guard guard = runtime_.lock();
  runtime_.wait_until(guard, [this] {
    return knows_targets_ && std::ranges::all_of(relays_, [](const Relay& relay) {
             return relay.is_usable() || relay.failure;
           });
  });
}

void Links::await_usable(const PortView* view, Runtime::Guard& guard) const {
  const os::TimePoint since = runtime_.now();
  runtime_.wait_until(guard, [&] {
    return !usable(view).empty() ||
           runtime_.now() >=
               since + (is_relinking(view) ? wire::replacement_timeout : relink_timeout);
  });
}

bool Links::is_relinking(const PortView* view) const {
  return std::ranges::any_of(relays_, [&](const Relay& relay) {
    const std::optional<LocalPort>& port = relay.target.port;
    return relay.expects_new_link && relay.backoff < relink_timeout &&
           (view == nullptr || !port || port->is_same_port(*view));
  });
}

std::vector<LinkPointer> Links::usable(const PortView* view) const {
  std::vector<LinkPointer> links;
  for (const Relay& relay : relays_) {
    if (relay.is_usable() && (view == nullptr || relay.link->view() == view)) {
      links.push_back(relay.link);
    }
  }
  return links;
}

std::vector<LinkPointer> Links::preferred(std::vector<LinkPointer> usable) {
  const auto is_draining = [](const LinkPointer& link) { return link->is_draining(); };
  if (!std::ranges::all_of(usable, is_draining)) std::erase_if(usable, is_draining);
  return usable;
}

std::vector<Links::Failure> Links::failures(const PortView* view) const {
  std::vector<Failure> found;
  for (const Relay& relay : relays_) {
    const std::optional<LocalPort>& port = relay.target.port;
    if (relay.is_usable() || (view != nullptr && port && !port->is_same_port(*view))) continue;
    found.push_back({relay.target.relay, relay.failure.value_or("it has not answered yet")});
  }
  return found;
}

std::string Links::explain_failures(const PortView* view) const {
  std::string text;
  for (const auto& [relay, reason] : failures(view)) {
    text += fmt::format(" Relay {}: {}.", relay.to_string(), reason);
  }
  return text;
}

std::string Links::explain_no_targets() const {
  if (!relays_.empty()) return {};
  return fmt::format(
      "this host is in no subnet of hosts.yaml, since {}; add its subnet to allow on the relay, "
      "and run ibrelay hosts again",
      shared_.ports.describe());
}

std::string Links::summarise(Runtime::Guard& guard) {
  for (const LinkPointer& link : open_) link->ask_for_totals();
  const os::TimePoint deadline = runtime_.now() + totals_timeout;
  const auto all_have_answered = [&] { return std::ranges::all_of(open_, &RelayLink::has_totals); };
  runtime_.wait_until(guard, [&] { return all_have_answered() || runtime_.now() >= deadline; });
  wire::Totals totals = closed_totals_;
  for (const LinkPointer& link : open_) totals += link->totals();
  const char* const doubt =
      has_lost_totals_ || !all_have_answered() ? ", not counting a lost relay's last seconds" : "";
  if (totals.pairs + totals.flows == 0)
    return fmt::format("nothing went through the tunnel{}", doubt);
  return fmt::format(
      "through the tunnel: {} QPs, {} datagram flows, {} bytes sent, {} bytes received{}",
      totals.pairs, totals.flows, totals.bytes_sent, totals.bytes_received, doubt);
}

}  // namespace ibrelay::host
