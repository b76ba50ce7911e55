#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "ibrelay/cm.hpp"
#include "rdma/reliability.hpp"

// The messages between `control` and the connection manager. They hold no pointers, so the two can
// be different processes, of different releases. Any change to their layout needs a new
// link_version (handshake.hpp), and the relay must then be restarted to upgrade.
namespace ibrelay::cm {

/// Text in a fixed number of bytes. What does not fit is cut off.
template <std::size_t capacity>
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view text) { text.copy(chars_.data(), capacity - 1); }

  [[nodiscard]] std::string str() const {
    return {chars_.begin(), std::ranges::find(chars_, '\0')};
  }

 private:
  std::array<char, capacity> chars_{};
};

class PrivateData {
 public:
  PrivateData() = default;
  explicit PrivateData(std::span<const std::byte> data)
      : length_(static_cast<std::uint8_t>(std::min(data.size(), capacity))) {
    std::copy_n(data.begin(), length_, bytes_.begin());
  }

  [[nodiscard]] std::span<std::byte> bytes() { return {bytes_.data(), length_}; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), length_}; }

 private:
  static constexpr std::size_t capacity = 255;

  std::array<std::byte, capacity> bytes_{};
  std::uint8_t length_ = 0;
};

/// Identifies a leg, which is one rdma_cm id: the client's side of a connection, or a backend's.
struct LegId {
  std::uint64_t connection = 0;
  /// Zero for the client's leg. Each backend tried has the next number.
  std::uint32_t attempt = 0;

  auto operator<=>(const LegId&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

/// This bit is set in the connection numbers that `control` assigns to legs that belong to
/// no session, so that they cannot collide with the ids of sessions.
inline constexpr std::uint64_t unrequested = std::uint64_t{1} << 52;

enum class Transport : std::uint8_t { reliable, datagram, tcp, udp };

constexpr bool is_socket(Transport transport) { return transport >= Transport::tcp; }

struct ListenPoint {
  Address address;
  Transport transport = Transport::reliable;

  auto operator<=>(const ListenPoint&) const =
      default;  // NOLINT(modernize-use-nullptr): false alarm
};

using DeviceName = Text<IBV_SYSFS_NAME_MAX>;

struct Port {
  DeviceName device;
  /// Zero for a wildcard listener, which has no port of its own.
  std::uint8_t number = 0;
};

using detail::ReadDepths;
using detail::Transitions;

using FailureText = Text<256>;

struct Failure {
  int code = 0;
  FailureText text;
};

// Commands.

struct Listen {
  ListenPoint point;
};
struct Unlisten {
  ListenPoint point;
};
struct Resolve {
  LegId leg;
  Transport transport = Transport::reliable;
  Address source;
  Address destination;
  std::optional<std::uint8_t> type_of_service;
  std::chrono::milliseconds timeout{};
  /// Only find the destination's GID. No path is looked up, so the leg cannot connect.
  bool address_only = false;
};
struct Handshake {
  std::uint32_t qp_number = 0;
  ReadDepths depths;
  PrivateData data;
};
struct Connect {
  LegId leg;
  Handshake handshake;
  /// The manager disconnects this leg when the client's leg of the same connection ends. It does
  /// not wait for the engine, which may be frozen with requests that must not arrive late.
  bool ends_with_client = false;
};
struct Accept {
  LegId leg;
  Handshake handshake;
};
struct Establish {
  LegId leg;
};
/// Data has arrived on an accepted leg, so the leg is up even if the client's RTU packet was lost.
struct Notify {
  LegId leg;
};
struct Join {
  LegId leg;
  Address source;
  Address group;
};
/// Rejects, cancels or disconnects, as the leg's state requires. Always answered with Closed.
struct Close {
  LegId leg;
  PrivateData rejection;
};

/// The ECE options for the Connect or Accept that follows on this leg.
struct LocalEce {
  LegId leg;
  ibv_ece ece{};
};

/// Like Listen, but for TCP or UDP. On success, the manager sends SocketOffered as well as
/// Listening.
struct ListenOnSocket {
  ListenPoint point;
};

using Command = std::variant<Listen, Unlisten, Resolve, Connect, Accept, Establish, Notify, Join,
                             Close, LocalEce, ListenOnSocket>;

// Events.

struct Listening {
  ListenPoint point;
  Port port;
};
/// A listener could not start, or has closed because its device or address was removed or moved.
struct NotListening {
  ListenPoint point;
  Failure failure;
};
struct Requested {
  LegId leg;
  ListenPoint point;
  Address local;
  Address peer;
  Port port;
  ReadDepths depths;
  PrivateData data;
  Transitions transitions;
  /// The GIDs at the two ends of the request's path. Unlike these, `peer` is only the client's
  /// claim.
  ibv_gid local_gid{};
  ibv_gid peer_gid{};
  /// The request came through another port or partition than the one that has `local`.
  bool is_misdirected = false;
};

struct Path {
  ibv_gid peer_gid{};
  /// Zero on RoCE.
  std::uint16_t peer_lid = 0;
  std::uint32_t mtu = 0;
  /// How long the kernel waits before it repeats a connection-manager packet.
  std::chrono::milliseconds resend_interval{};
};

struct Resolved {
  LegId leg;
  Address local;
  Port port;
  QpTransition init;
  Path path;
};

struct Responded {
  LegId leg;
  ReadDepths depths;
  PrivateData data;
  Transitions transitions;
};
struct DatagramTarget {
  ibv_ah_attr address{};
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
};
/// The answer to a Connect on a datagram leg, which only looks up the peer's QP (SIDR).
struct Located {
  LegId leg;
  DatagramTarget target;
  PrivateData data;
};
struct Joined {
  LegId leg;
  DatagramTarget target;
  Port port;
  QpTransition init;
};
struct Established {
  LegId leg;
};
/// The application at the other end rejected the request.
struct Rejected {
  LegId leg;
  PrivateData data;
};
/// The code is ESTALE if the peer still remembers an earlier connection with the same QP number,
/// and ENETDOWN if the subnet manager is at fault.
struct Failed {
  LegId leg;
  Failure failure;
  /// The leg could not be bound to its source address.
  bool at_source = false;
};
struct Disconnected {
  LegId leg;
};
struct Closed {
  LegId leg;
};
/// Every leg on the device has been destroyed. Those legs get no events of their own.
struct DeviceRemoved {
  DeviceName device;
  /// No device is left. librdmacm never closes its last device, so the removal completes only when
  /// the process exits.
  bool last = false;
};
/// The supervisor now sends all new connect requests to another engine.
struct Superseded {
  /// How long this engine's connections may stay open. Without a deadline, they stay until they
  /// end.
  std::optional<std::chrono::nanoseconds> deadline;
};

/// The ECE options that a peer offered. This event comes after Requested, or before Responded.
struct PeerEce {
  LegId leg;
  ibv_ece ece{};
};

/// This engine should now take clients from a listening socket, which Service::socket_at() returns.
struct SocketOffered {
  ListenPoint point;
};

using Event = std::variant<Listening, NotListening, Requested, Resolved, Responded, Located, Joined,
                           Established, Rejected, Failed, Disconnected, Closed, DeviceRemoved,
                           Superseded, PeerEce, SocketOffered>;

static_assert(std::is_trivially_copyable_v<Command> && std::is_trivially_copyable_v<Event>);

/// The leg that a command or an event is about, if any.
template <typename... Kinds>
std::optional<LegId> leg_of(const std::variant<Kinds...>& message) {
  return std::visit(
      [](const auto& each) -> std::optional<LegId> {
        if constexpr (requires { each.leg; }) return each.leg;
        return std::nullopt;
      },
      message);
}

}  // namespace ibrelay::cm
