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

/// Keeps a link from each port to each of its relays, and makes a new one when that retires or
/// fails.
class Links {
 public:
  Links(Runtime& runtime, const RelayLink::Shared& shared) : runtime_(runtime), shared_(shared) {}

  void add(LinkObserver& observer) { observers_.push_back(&observer); }
  /// Begins to link. Call it once the local ports are known.
  void start();
  /// Handles the links' events and timers. Returns when it must next be called.
  os::TimePoint serve();

  /// Waits for the relays' first answers, and returns whether the program may use its devices. It
  /// may not if the settings are wrong, or if only a relay can say how to show its ports. The
  /// caller must not hold the runtime's lock. Once the answer has been yes, this takes no lock.
  bool await_start();
  /// Waits until every relay has answered or failed.
  void await_all();
  /// Waits for a usable link: briefly, unless the relay is replacing its links for an upgrade or a
  /// reload.
  void await_usable(const PortView* view, Runtime::Guard& guard) const;

  /// Whether a relay of the port, or of any if `view` is null, has asked for a new link that is not
  /// up yet.
  [[nodiscard]] bool is_relinking(const PortView* view) const;

  /// The links that are up or retiring.
  [[nodiscard]] const std::vector<LinkPointer>& open() const { return open_; }
  /// The links that accept new work through the port `view`, or through any port if that is null.
  /// They are always in the order of the relays.
  [[nodiscard]] std::vector<LinkPointer> usable(const PortView* view) const;
  /// The links for new work, of which there are none if `usable` has none. A relay that is draining
  /// is among them only if all are.
  [[nodiscard]] static std::vector<LinkPointer> preferred(std::vector<LinkPointer> usable);

  struct Failure {
    Address relay;
    std::string reason;
  };
  /// The relays that have no usable link through the port `view`, or through some port if that is
  /// null.
  [[nodiscard]] std::vector<Failure> failures(const PortView* view) const;
  /// The same in one line, each part of which begins with a space.
  [[nodiscard]] std::string explain_failures(const PortView* view) const;
  /// Why no port has a relay to link to. Empty if one has.
  [[nodiscard]] std::string explain_no_targets() const;
  /// Asks the relays what has crossed, and says so in one line.
  std::string summarise(Runtime::Guard& guard);

 private:
  struct Relay {
    [[nodiscard]] bool is_usable() const { return link && link->takes_new_work(); }

    Target target;
    /// Null between attempts.
    LinkPointer link;
    os::TimePoint next_attempt = os::at_once;
    os::Duration backoff{};
    /// Empty until the first attempt has ended.
    std::optional<std::string> failure;
    bool is_misconfigured = false;
    bool expects_new_link = false;
  };

  void serve(const LinkPointer& link);
  void attempt_later(Relay& relay);
  void announce_standbys() const;
  [[nodiscard]] bool has_waited_enough(os::TimePoint since) const;
  /// Makes the views of a process that no relay has answered. Returns false if it cannot.
  bool show_ports_without_relays();
  void warn_of_ports_shown_as_down();

  Runtime& runtime_;
  RelayLink::Shared shared_;
  std::vector<LinkObserver*> observers_;
  /// This never changes after start(), since each link refers to its target.
  std::vector<Relay> relays_;
  std::vector<LinkPointer> open_;
  bool knows_targets_ = false;
  os::TimePoint last_link_up_ = os::never;
  std::atomic<bool> has_started_ = false;
  wire::Totals closed_totals_;
  bool has_lost_totals_ = false;
};

}  // namespace ibrelay::host
