#pragma once

#include "base/os/clock.hpp"
#include "base/os/descriptor.hpp"
#include "kinds/tunnel/library/port_view.hpp"
#include "kinds/tunnel/library/settings.hpp"
#include "kinds/tunnel/wire/channel.hpp"
#include "kinds/tunnel/wire/transcript.hpp"
#include "rdma/address_lookup.hpp"

namespace ibrelay::host {

/// A process's connection to one relay. It connects, authenticates both ends with their shared key,
/// and then watches the relay with pings.
class RelayLink {
 public:
  enum class State : std::uint8_t { connecting, proving, up, retiring, down };

  /// Adds its file descriptors to `poller`. If it cannot start to connect, its state is `down`.
  RelayLink(std::size_t relay_index, const Settings& settings, PortViews& views,
            const os::Poller& poller, os::TimePoint now);
  RelayLink(const RelayLink&) = delete;
  RelayLink& operator=(const RelayLink&) = delete;
  ~RelayLink() { close({}); }

  /// Handles events and timers. Returns the messages that the link does not handle itself.
  std::vector<wire::Message> serve(os::TimePoint now);
  [[nodiscard]] os::TimePoint due() const { return due_; }
  void send(const wire::Message& message);
  /// Makes the link survive an outage of this length, because one of its QPs would.
  void tolerate_outage(os::Duration outage) { longest_outage_ = std::max(longest_outage_, outage); }

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool takes_new_work() const { return state_ == State::up; }
  [[nodiscard]] const Address& address() const { return settings_.relays.at(relay); }
  /// Why it is down.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // These three are valid once the link has been up.
  [[nodiscard]] const PortView* view() const { return view_; }
  [[nodiscard]] const wire::Path& path() const { return path_; }
  [[nodiscard]] std::uint32_t max_message_size() const { return max_message_size_; }

  const std::size_t relay;

 private:
  void on(const CmEvent& event);
  void connect();
  void prove(const CmEvent& response);
  /// Returns whether the link has consumed the message.
  bool handle_link_message(const wire::Message& message, os::TimePoint now);
  void on_link_info(const wire::LinkInfo& link_info, os::TimePoint now);
  void on_timer(os::TimePoint now);
  void close(std::string why);

  const Settings& settings_;
  PortViews& views_;
  const os::Poller& poller_;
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
  std::vector<wire::FarSubnet> far_subnets_;
  wire::Path path_;
  const PortView* view_ = nullptr;
  std::uint32_t max_message_size_ = 0;
};

}  // namespace ibrelay::host
