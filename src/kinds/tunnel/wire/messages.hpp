#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "kinds/tunnel/wire/keys.hpp"
#include "kinds/tunnel/wire/names.hpp"

// All that passes on a link, the connection from one process to a relay. docs/tunnel-design.md
// shows the order. Each struct is sent as it lies in memory, so any change needs a new `version`.
namespace ibrelay::wire {

inline constexpr std::uint16_t default_port = 7470;
inline constexpr std::uint32_t version = 2;

/// The relay gives each rdma_cm call a number from here up, which both ends take for the peer's QP.
inline constexpr std::uint32_t first_call = 0xe00000;
inline constexpr std::uint32_t last_call = 0xfffff0;
/// QP numbers and packet sequence numbers have 24 bits.
inline constexpr std::uint32_t number_mask = 0xffffff;
inline constexpr std::uint32_t flow_label_mask = 0xfffff;

/// A sentence for the user, cut off if need be.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view text) { text.copy(letters_.data(), letters_.size()); }

  /// A peer wrote it, so all but printable ASCII becomes '?'.
  [[nodiscard]] std::string str() const;

 private:
  std::array<char, 128> letters_{};
};

// rdma_cm's private data.

using Mark = std::array<char, 8>;

/// Of a link's connect and accept. Every version begins with these two fields.
struct Hello {
  static constexpr Mark expected{'i', 'b', 'r', 'e', 'l', 'a', 'y', '!'};
  Mark mark = expected;
  std::uint32_t version = wire::version;
  Nonce nonce{};
};
/// Of a rejection that the relay itself makes, of a link or a call.
struct Rejection {
  static constexpr Mark expected{'i', 'b', 'r', 'e', 'l', 'a', 'y', '?'};
  Mark mark = expected;
  std::uint32_t version = wire::version;
  /// For a call: the status that a direct connect would have had. A negative one is UNREACHABLE's.
  std::int32_t status = 0;
  Text reason;
};

template <typename Data>
std::optional<Data> read_marked(std::span<const std::byte> bytes) {
  Data data;
  if (bytes.size() < sizeof(data)) return std::nullopt;
  std::memcpy(&data, bytes.data(), sizeof(data));
  return data.mark == Data::expected ? std::optional(data) : std::nullopt;
}

template <typename Data>
std::span<const std::byte> bytes_of(const Data& data) {
  static_assert(std::has_unique_object_representations_v<Data>, "padding would leak memory");
  return std::as_bytes(std::span(&data, 1));
}

/// Names the side that is behind.
std::string explain_versions(std::uint32_t of_host, std::uint32_t of_relay);

// From a host. An `id` is the host's name for one use of one QP, and is never used again.

/// A host's first message.
struct Prove {
  Digest proof{};
};
/// A reliable QP wants its peer: `peer`, or the other end of `call` if that is not zero.
struct Offer {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  QpName peer;
  std::uint32_t call = 0;
  std::uint32_t receive_psn = 0;
  std::uint32_t flow_label = 0;
  std::uint32_t companion = 0;
  /// The most descriptors that can be outstanding, and the size of the largest.
  std::uint32_t depth = 0;
  std::uint32_t slot_size = 0;
  /// How many reads the program's QP, and the companion, can serve at once.
  std::uint8_t reads = 0;
  std::uint8_t companion_reads = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
};
/// Asks for an offer back, to try another relay. The answer is Declined, unless the offer
/// has met its peer.
struct Recall {
  std::uint32_t id = 0;
};
/// Answers Challenge: the program's QP is connected to the relay's, and has read this from it.
struct Ready {
  std::uint64_t secret = 0;
  std::uint32_t id = 0;
  std::uint32_t unused = 0;
};
/// The program's QP is ready to send, and the relay is to send for it with these attributes.
struct Sending {
  std::uint32_t id = 0;
  std::uint32_t psn = 0;
  std::uint8_t timeout = 0;
  std::uint8_t retries = 0;
  std::uint8_t rnr_retries = 0;
  std::uint8_t unused = 0;
};
/// The QP, reliable or not, has failed or gone.
struct Withdraw {
  std::uint32_t id = 0;
};
/// A datagram QP can receive.
struct Bind {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
};
/// A datagram QP wants a flow to `peer`. The answer is FlowOpened or NoFlow.
struct Seek {
  std::uint32_t id = 0;
  QpName peer;
};
/// The host can tell whose datagrams come on this flow.
struct FlowReady {
  std::uint32_t id = 0;
  QpName peer;
};
/// The connect request that comes from `source_port` is meant for this address.
struct Dial {
  Ip host{};
  std::uint16_t port = 0;
  std::uint16_t source_port = 0;
};
struct Undial {
  std::uint16_t source_port = 0;
};
/// Asks who is behind a connect request from the relay. The answer is Caller.
struct Identify {
  std::uint32_t call = 0;
};

/// Either way. A relay answers a host's; its own only need the device's acknowledgement.
struct Ping {
  std::uint32_t unused = 0;
};

// From a relay.

/// Addresses on the other fabric. These come before Welcome.
struct FarSubnet {
  Ip address{};
  std::uint32_t prefix_bits = 0;
};
struct Welcome {
  Digest proof{};
  /// The name of the host's own port.
  PortName name{};
  std::uint32_t max_message_size = 0;
  /// 0 or 1. A host on fabric 1 offers a QP to all its relays, and its peer chooses one.
  std::uint8_t fabric = 0;
  std::uint8_t has_virtual_subnet = 0;
  /// An ibv_mtu: that of the relay's port on the other fabric, which bounds datagrams.
  std::uint16_t far_mtu = 0;
};
/// The link's last message, in place of Welcome or after a message that was wrong.
struct Refused {
  Text reason;
};
/// The link takes nothing new, and closes when its last QP has gone.
struct Retiring {
  std::uint32_t unused = 0;
};
/// What a Challenge names. A host watches its memory for it, and the complement shows when all of
/// it has landed.
struct Secret {
  std::uint64_t value = 0;
  std::uint64_t complement = 0;
};
/// Both QPs named each other. Connect the program's QP to this one, and read a Secret with it. Only
/// the owner of the offered QP can, since the relay's device sends the response to that number.
struct Challenge {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t psn = 0;
};
/// Both hosts have answered their Challenge. Connect the companion to this QP.
struct Joined {
  std::uint32_t id = 0;
  std::uint32_t companion = 0;
  std::uint32_t psn = 0;
};
/// The relay has dropped an offer, which may be made again.
struct Declined {
  std::uint32_t id = 0;
  Text reason;
};
/// The relay carries no more for this QP. Request number `completed` failed with `status`; or, if
/// that is IBV_WC_SUCCESS, the peer has gone, and any such request will get no answer.
struct Ended {
  std::uint32_t id = 0;
  std::uint32_t completed = 0;
  std::uint32_t status = 0;
};
struct Bound {
  std::uint32_t id = 0;
};
/// Datagrams for `peer` go to this QP of the relay, and those from it come from there.
struct FlowOpened {
  std::uint32_t id = 0;
  QpName peer;
  std::uint32_t peer_qkey = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
};
/// There is no flow to `peer`, or no longer one.
struct NoFlow {
  std::uint32_t id = 0;
  QpName peer;
};
struct Caller {
  /// `unknown` is a connection from another kind of route. `foreign` is a call for another job.
  enum Verdict : std::uint16_t { known, unknown, foreign };
  std::uint32_t call = 0;
  Ip host{};
  std::uint16_t port = 0;
  std::uint16_t verdict = known;
};

using Message =
    std::variant<Ping, Prove, Offer, Recall, Ready, Sending, Withdraw, Bind, Seek, FlowReady, Dial,
                 Undial, Identify, FarSubnet, Welcome, Refused, Retiring, Challenge, Joined,
                 Declined, Ended, Bound, FlowOpened, NoFlow, Caller>;

/// A message is its index in Message, in four bytes, and then its struct.
inline constexpr std::size_t largest_message = 192;
std::size_t encode(const Message& message, std::span<std::byte, largest_message> bytes);
/// Absent if the index is unknown, or the size is not that of its struct.
std::optional<Message> decode(std::span<const std::byte> bytes);

}  // namespace ibrelay::wire
