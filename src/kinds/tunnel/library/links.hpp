#pragma once

#include <atomic>
#include <memory>

#include "kinds/tunnel/library/relay_link.hpp"
#include "kinds/tunnel/library/runtime.hpp"

namespace ibrelay::host {

using LinkPointer = std::shared_ptr<RelayLink>;

class LinkObserver {
 public:
  virtual ~LinkObserver() = default;
  virtual void on_up(const LinkPointer& link) = 0;
  virtual void on_message(const LinkPointer& link, const wire::Message& message) = 0;
  virtual void on_down(const LinkPointer& link) = 0;
};

/// Keeps a link to every relay, and makes a new one when that retires or fails.
class Links {
 public:
  Links(Runtime& runtime, Settings settings, PortViews& views, const os::Poller& poller);

  void add(LinkObserver& observer) { observers_.push_back(&observer); }
  /// Handles the links' events and timers. Returns when it must next be called.
  os::TimePoint serve();

  /// Waits for the relays' first answers, and returns whether any has ever accepted this process.
  /// The caller must not hold the runtime's lock. Once a relay has accepted, this takes no lock.
  bool await_start();
  /// Waits until every relay has answered or failed.
  void await_all();

  /// The links that are up or retiring.
  [[nodiscard]] const std::vector<LinkPointer>& open() const { return open_; }
  /// The links that accept new work through the port `view`, or through any port if that is null.
  /// They are always in the order of the relays.
  [[nodiscard]] std::vector<LinkPointer> usable(const PortView* view) const;
  [[nodiscard]] const std::vector<Address>& relays() const { return settings_.relays; }
  /// Why a relay has no link that takes new work. Empty if it has one.
  [[nodiscard]] std::string failure_of(std::size_t relay) const;
  /// The failures of all relays that have no such link, in one line.
  [[nodiscard]] std::string failures() const;

 private:
  struct Relay {
    /// Null between attempts.
    LinkPointer link;
    os::TimePoint next_attempt = os::at_once;
    os::Duration backoff{};
    std::string failure;
    bool has_answered = false;
  };

  void serve(const LinkPointer& link);
  void attempt_later(Relay& relay, std::string failure);
  [[nodiscard]] bool all_have_answered() const;

  Runtime& runtime_;
  Settings settings_;
  PortViews& views_;
  const os::Poller& poller_;
  std::vector<LinkObserver*> observers_;
  std::vector<Relay> relays_;
  std::vector<LinkPointer> open_;
  os::TimePoint first_link_up_ = os::never;
  std::atomic<bool> has_started_ = false;
};

}  // namespace ibrelay::host
