#pragma once

#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"
#include "kinds/tunnel/library/port_view.hpp"
#include "kinds/tunnel/library/targets.hpp"
#include "kinds/tunnel/wire/channel.hpp"
#include "kinds/tunnel/wire/transcript.hpp"
#include "rdma/address_lookup.hpp"

namespace ibrelay::host {

/// A process's connection to one relay. It connects, authenticates both ends with their shared key,
/// and then watches the relay with pings.
class RelayLink {
 public:
  enum class State : std::uint8_t { connecting, proving, up, retiring, down };

  /// What the links of a process share.
  struct Shared {
    const Settings& settings;
    const LocalPorts& ports;
    PortViews& views;
    /// A link adds its file descriptors to this.
    const os::Poller& poller;
  };

  /// If it cannot start to connect, its state is `down`.
  RelayLink(const Target& its_target, const Shared& shared, bool replaces_link, os::TimePoint now);
  RelayLink(const RelayLink&) = delete;
  RelayLink& operator=(const RelayLink&) = delete;
  ~RelayLink() { close({}); }

  /// Handles events and timers. Returns the messages that the link does not handle itself.
  std::vector<wire::Message> serve(os::TimePoint now);
  [[nodiscard]] os::TimePoint due() const { return due_; }
  void send(const wire::Message& message);
  /// Makes the link survive an outage of this length, because one of its QPs would.
  void tolerate_outage(os::Duration outage) { longest_outage_ = std::max(longest_outage_, outage); }

  /// Tells the relay of any change in the addresses of the link's port.
  void announce_addresses();
  /// Tells a relay that is draining of any change in whether the process can do without it.
  void announce_standby(bool has_other_relay);
  /// Makes totals() up to date, once has_totals() is true again.
  void ask_for_totals();

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool takes_new_work() const { return state_ == State::up; }
  [[nodiscard]] bool is_draining() const { return is_draining_; }
  /// Whether the relay retired the link for a reload or an upgrade.
  [[nodiscard]] bool expects_new_link() const { return expects_new_link_; }
  [[nodiscard]] const Address& address() const { return target.relay; }
  /// Why it is down.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  /// Whether it is down because of a mistake in the settings, and not because the relay is.
  [[nodiscard]] bool is_misconfigured() const { return is_misconfigured_; }
  /// Whether it was up, and went down without the relay's notice.
  [[nodiscard]] bool was_lost() const { return was_lost_; }
  [[nodiscard]] bool has_totals() const { return !awaits_totals_ || state_ == State::down; }
  [[nodiscard]] const wire::Totals& totals() const { return totals_; }
  // These are valid once the link has been up.
  [[nodiscard]] const PortView* view() const { return view_; }
  [[nodiscard]] const wire::Path& path() const { return path_; }
  [[nodiscard]] const wire::LinkInfo& info() const { return info_; }
  [[nodiscard]] bool leads_to(const wire::Ip& address) const;

  const Target& target;

 private:
  void on(const CmEvent& event);
  void connect();
  void prove(const CmEvent& response);
  /// Returns whether the link has consumed the message.
  bool handle_link_message(const wire::Message& message, os::TimePoint now);
  void on_link_info(const wire::LinkInfo& link_info, os::TimePoint now);
  void on_timer(os::TimePoint now);
  void close(std::string why);
  [[noreturn]] void fail_for_good(const std::string& why);
  [[noreturn]] void on_rejected(const CmEvent& event);
  [[noreturn]] void on_unreachable(const CmEvent& event);
  /// For a relay that is in no port's subnet, and whose address did not resolve.
  std::string explain_no_route(int code);

  Shared shared_;
  bool replaces_link_;
  bool is_disconnected_ = false;
  bool is_draining_ = false;
  bool has_other_relay_ = false;
  bool expects_new_link_ = false;
  bool is_misconfigured_ = false;
  bool was_lost_ = false;
  bool awaits_totals_ = false;
  wire::Totals totals_;
  State state_ = State::connecting;
  os::TimePoint due_;
  unsigned unanswered_pings_ = 0;
  os::Duration longest_outage_ = wire::Retries().duration();
  std::string failure_;

  std::optional<EventChannel> events_;
  CmId id_;
  detail::AddressLookup lookup_;
  std::optional<wire::Channel> channel_;
  wire::Nonce nonce_{};
  wire::Transcript transcript_;
  std::optional<LocalPort> port_;
  std::set<wire::Ip> announced_;
  std::vector<wire::Subnet> far_subnets_;
  wire::Path path_;
  const PortView* view_ = nullptr;
  wire::LinkInfo info_;
};

}  // namespace ibrelay::host
