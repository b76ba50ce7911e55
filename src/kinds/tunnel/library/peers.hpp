#pragma once

#include <map>

#include "kinds/tunnel/library/links.hpp"

namespace ibrelay::host {

/// Decides which fabric a peer's port is on, and tells the user when a peer cannot be reached. The
/// caller holds the runtime's lock, which is released while a relay is asked.
class Peers final : private LinkObserver {
 public:
  Peers(Runtime& runtime, Links& links, const PortViews& views, const LocalPorts& ports);

  /// The name of the port that a program's path leads to, if that is on the other fabric. A GID
  /// that is in no known subnet, such as a link-local one, is looked up at the relays.
  std::optional<wire::PortName> far_end_of(const ibv_ah_attr& path, const PortView* view,
                                           Runtime::Guard& guard);
  /// The name under which the relays know a far port, if `name` is another of its addresses.
  wire::PortName primary_name(const wire::PortName& name, const PortView& view,
                              Runtime::Guard& guard);
  /// Checks a path before it is used in any way. If it can lead to no peer, this warns and returns
  /// an errno value.
  int check(ibv_context* context, const ibv_ah_attr& path, const PortView* view,
            Runtime::Guard& guard);
  /// Takes the kernel's verdict, an errno value, on a path that was not for the other fabric.
  void note_direct_result(const ibv_ah_attr& path, const PortView* view, int code);

  /// Warns that a far port cannot be reached, and why.
  void warn(const wire::PortName& port, const PortView& view, const std::string& why);
  /// The reason to give when no relay of `view` is usable, or none knows the peer's port.
  [[nodiscard]] std::string explain_absence(const PortView& view) const;

 private:
  using Name = std::pair<const PortView*, wire::PortName>;
  struct Query {
    std::set<const RelayLink*> unanswered;
    std::optional<wire::PortInfo> answer;
  };

  void on_up(const LinkPointer& /*link*/) override {}
  void on_message(const LinkPointer& link, const wire::Message& message) override;
  void on_down(const LinkPointer& link) override;

  /// Asks the port's relays where a name is. Absent if none has answered.
  std::optional<wire::PortInfo> look_up(const wire::PortName& name, const PortView& view,
                                        Runtime::Guard& guard);

  Runtime& runtime_;
  Links& links_;
  const PortViews& views_;
  const LocalPorts& ports_;
  /// The names that have been found, by a relay or by the kernel.
  std::map<Name, wire::PortInfo> known_;
  std::multimap<Name, Query> queries_;
};

}  // namespace ibrelay::host
