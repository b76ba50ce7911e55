#pragma once

#include <atomic>
#include <memory>

#include "kinds/tunnel/library/core.hpp"
#include "kinds/tunnel/library/relay_link.hpp"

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
  Links(Core& core, Settings settings, PortViews& views, const os::Poller& poller);

  void add(LinkObserver& observer) { observers_.push_back(&observer); }
  /// Does what is due. Returns when more will be.
  os::TimePoint serve();

  /// Waits for the first answers, and returns whether any relay has ever welcomed this process.
  /// Call it without the core's lock, which it takes only until one has.
  bool await_start();
  /// Waits until every relay has answered or failed.
  void await_all();

  /// The links that are up or retiring.
  [[nodiscard]] const std::vector<LinkPointer>& open() const { return open_; }
  /// Those that take new work, through this port or with null through any. The order is the same
  /// each time.
  [[nodiscard]] std::vector<LinkPointer> usable(const PortView* view) const;
  [[nodiscard]] const std::vector<Address>& relays() const { return settings_.relays; }
  /// Why a relay has no link that takes new work. Empty if it has one.
  [[nodiscard]] std::string failure_of(std::size_t relay) const;
  /// The same for all that have none, in one line.
  [[nodiscard]] std::string failures() const;

 private:
  struct Relay {
    /// Null between attempts.
    LinkPointer link;
    os::TimePoint next_attempt = os::at_once;
    os::Duration pause{};
    std::string failure;
    bool has_answered = false;
  };

  void serve(const LinkPointer& link);
  void attempt_later(Relay& relay, std::string failure);
  [[nodiscard]] bool all_have_answered() const;

  Core& core_;
  Settings settings_;
  PortViews& views_;
  const os::Poller& poller_;
  std::vector<LinkObserver*> observers_;
  std::vector<Relay> relays_;
  std::vector<LinkPointer> open_;
  os::TimePoint first_welcome_ = os::never;
  std::atomic<bool> has_started_ = false;
};

}  // namespace ibrelay::host
