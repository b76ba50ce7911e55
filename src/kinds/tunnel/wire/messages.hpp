#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "kinds/tunnel/wire/descriptor.hpp"
#include "kinds/tunnel/wire/keys.hpp"
#include "kinds/tunnel/wire/names.hpp"

// The messages of a link, which is the connection from one process to a relay. Their order is shown
// in docs/tunnel-design.md. Each struct is sent in its memory layout, so any change to one needs a
// new `version`.
namespace ibrelay::wire {

inline constexpr std::uint16_t default_port = 7470;
inline constexpr std::uint32_t version = 4;

/// A call is an rdma_cm connection through the tunnel. The relay numbers each from this range, and
/// both ends see that number as their peer's QP number.
inline constexpr std::uint32_t first_call = 0xe00000;
inline constexpr std::uint32_t last_call = 0xfffff0;
/// QP numbers and packet sequence numbers have 24 bits.
inline constexpr std::uint32_t number_mask = 0xffffff;
inline constexpr std::uint32_t flow_label_mask = 0xfffff;

/// Replaces all but printable ASCII with '?', and ends the text at its first zero.
std::string printable(std::span<const char> letters);

/// Text that is cut off after `size` bytes.
template <std::size_t size>
class TextOf {
 public:
  TextOf() = default;
  explicit TextOf(std::string_view text) { text.copy(letters_.data(), letters_.size()); }

  /// The text is made printable, since it comes from a peer.
  [[nodiscard]] std::string str() const { return printable(letters_); }

 private:
  std::array<char, size> letters_{};
};
/// A message for the user.
using Text = TextOf<128>;

// The private data of rdma_cm messages.

using Magic = std::array<char, 8>;

/// The private data of a link's connect and accept. Every version begins with the same first two
/// fields, so that a mismatch of versions can be reported.
struct Hello {
  static constexpr Magic expected{'i', 'b', 'r', 'e', 'l', 'a', 'y', '!'};
  Magic magic = expected;
  std::uint32_t version = wire::version;
  Nonce nonce{};
  /// The relay told this process to make a new link, so a drain does not turn it away.
  std::uint32_t replaces_link = 0;
};
/// The private data with which the relay itself rejects a link or a call.
struct Rejection {
  static constexpr Magic expected{'i', 'b', 'r', 'e', 'l', 'a', 'y', '?'};
  Magic magic = expected;
  std::uint32_t version = wire::version;
  /// For a call: the event status that a direct connect would have had. A negative status stands
  /// for RDMA_CM_EVENT_UNREACHABLE. For a link: EACCES if trying again would not help.
  std::int32_t status = 0;
  Text reason;
};

template <typename Data>
std::optional<Data> parse_private_data(std::span<const std::byte> bytes) {
  Data data;
  if (bytes.size() < sizeof(data)) return std::nullopt;
  std::memcpy(&data, bytes.data(), sizeof(data));
  return data.magic == Data::expected ? std::optional(data) : std::nullopt;
}

template <typename Data>
std::span<const std::byte> bytes_of(const Data& data) {
  static_assert(std::has_unique_object_representations_v<Data>, "padding would leak memory");
  return std::as_bytes(std::span(&data, 1));
}

/// Describes a mismatch of versions, and tells the user which side to upgrade.
std::string explain_versions(std::uint32_t of_host, std::uint32_t of_relay);

struct Endpoint {
  static Endpoint of(const Address& address) { return {ip_of(address), address.port()}; }
  [[nodiscard]] Address address() const { return address_of(host, port); }

  Ip host{};
  std::uint16_t port = 0;
};

/// What a host must know of a tunnel before it can show its port to a program.
struct TunnelInfo {
  /// The relay's address on the other fabric.
  Ip far_relay{};
  /// The host's fabric, which is 0 or 1. A host on fabric 1 offers a QP to all its relays, and its
  /// peer chooses one.
  std::uint8_t fabric = 0;
  std::uint8_t has_virtual_subnet = 0;
  std::uint8_t far_is_infiniband = 0;
  /// The ibv_mtu of the relay's port on the other fabric, which limits the size of datagrams.
  std::uint8_t far_mtu = IBV_MTU_4096;
};

// Messages from a host. The host gives a QP a new `id` each time it is connected or bound, and
// never reuses one.

/// A host's first message, which proves that it has the job's key, and says what status is to call
/// the process.
struct Authenticate {
  Digest proof{};
  std::uint32_t pid = 0;
  /// The key was derived for `job`. Otherwise `job` is only what the scheduler calls the job.
  std::uint32_t has_job_key = 0;
  TextOf<Key::longest_job_name> job;
  TextOf<48> host;
  TextOf<32> program;
};
/// The host's port has gained or lost an IP address or a GID, by which a peer may name it.
struct PortAddress {
  Ip address{};
  std::uint32_t is_present = 0;
};
/// Asks which port of the job has this name, address or GID. The relay answers with PortInfo.
struct PortQuery {
  PortName name{};
};
/// Tells a relay that is draining whether the process has another one for the same port.
struct Standby {
  std::uint32_t has_other_relay = 0;
};
/// The relay answers with Totals.
struct TotalsQuery {
  std::uint32_t unused = 0;
};
/// Asks the relay to pair an RC QP with `peer` or, if `call` is not zero, with the QP at the other
/// end of that call.
struct Offer {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  QpName peer;
  std::uint32_t call = 0;
  std::uint32_t receive_psn = 0;
  std::uint32_t flow_label = 0;
  /// The most requests that can be outstanding.
  std::uint32_t depth = 0;
  /// The max_dest_rd_atomic of the program's QP.
  std::uint8_t reads = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
  std::uint8_t unused = 0;
};
/// Cancels an offer, so that the host can try another relay. The relay answers with OfferRejected,
/// unless it has already paired the offer.
struct CancelOffer {
  std::uint32_t id = 0;
};
/// Answers Challenge: the program's QP is connected, and the relay may write its Secret here.
struct ProofTarget {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t id = 0;
};
/// Returns the secret that the program's QP has received.
struct ChallengeResponse {
  std::uint64_t secret = 0;
  std::uint32_t id = 0;
  std::uint32_t unused = 0;
};
/// Asks for a near QP for a new companion, in the placement and the class of service of the QP
/// `first_user`. A ReadyToSend for that QP follows.
struct OpenCompanion {
  std::uint32_t id = 0;
  std::uint32_t first_user = 0;
  std::uint32_t qp_number = 0;
  std::uint8_t timeout = 0;
  std::uint8_t retries = 0;
  /// The companion's max_dest_rd_atomic.
  std::uint8_t reads = 0;
  /// The program may wait for each completion on a channel, so none may share an acknowledgement.
  std::uint8_t acknowledges_each = 0;
};
/// The host has destroyed a companion.
struct CloseCompanion {
  std::uint32_t id = 0;
};
/// The program's QP has reached RTS. The relay uses these attributes when it sends on its behalf.
/// It answers with LaneOpened or LaneRefused.
struct ReadyToSend {
  std::uint32_t id = 0;
  std::uint32_t psn = 0;
  std::uint8_t timeout = 0;
  std::uint8_t retries = 0;
  std::uint8_t rnr_retries = 0;
  std::array<std::uint8_t, 5> unused{};
  std::uint32_t companion = 0;
  /// The value of Descriptor::lane.
  std::uint32_t lane = 0;
  DescriptorRing ring;
};
/// An RC or UD QP has failed, been reset or been destroyed.
struct CloseQp {
  std::uint32_t id = 0;
  /// The program will poll the QP's completions, so the relay is to answer the requests that it
  /// has.
  std::uint32_t wants_answers = 0;
};
/// Registers a UD QP that is ready to receive. The relay answers with BindAck.
struct Bind {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
};
/// Asks for a flow from a UD QP to `peer`. The relay answers with FlowOpened or NoFlow.
struct FlowRequest {
  std::uint32_t id = 0;
  QpName peer;
};
/// Answers FlowOpened: the host can now map datagrams from the flow's QP to their true sender.
struct FlowReady {
  std::uint32_t id = 0;
  QpName peer;
};
/// Gives the true destination of the rdma_cm connect request that the host sends to the relay from
/// `source`.
struct ConnectTarget {
  Endpoint destination;
  Endpoint source;
};
/// Cancels the ConnectTarget for `source`, once its request is answered or its id destroyed.
struct CancelConnect {
  Endpoint source;
};
/// Asks who is at the other end of a call. The relay answers with PeerInfo.
struct PeerQuery {
  std::uint32_t call = 0;
};

/// A keepalive, which both sides send. A relay answers a host's. A host does not answer a relay's,
/// for which the transport's ACK is enough.
struct Ping {
  std::uint32_t unused = 0;
};

// Messages from a relay.

/// A subnet on the other fabric. The relay sends all of these before LinkInfo.
struct FarSubnet {
  Subnet subnet;
};
/// Accepts the link. It proves that the relay has the job's key, and describes the host's port.
struct LinkInfo {
  Digest proof{};
  /// The name by which programs on the other fabric address this host's port.
  PortName name{};
  std::uint32_t max_message_size = 0;
  TunnelInfo tunnel;
};
/// The relay is closing the link, because the host was not authenticated or sent an invalid
/// message.
struct LinkRefused {
  Text reason;
};
/// The link accepts no new QPs or calls, and closes when its last QP has gone.
struct Retiring {
  /// A reload or an upgrade is the cause, so the relay expects a new link in its place.
  std::uint32_t expects_new_link = 0;
};
/// A drain has begun or ended. A relay that is draining still serves the link, but the host must
/// prefer its other relays.
struct Draining {
  std::uint32_t is_draining = 0;
};
/// Answers PortQuery. `port` is the name that offers and flows must use.
struct PortInfo {
  enum Place : std::uint32_t { unknown, near, far };
  PortName name{};
  PortName port{};
  std::uint32_t place = unknown;
};
/// What has crossed for the process since the link opened. The relay also sends it as it closes.
struct Totals {
  Totals& operator+=(const Totals& other) {
    pairs += other.pairs;
    flows += other.flows;
    bytes_sent += other.bytes_sent;
    bytes_received += other.bytes_received;
    return *this;
  }

  std::uint64_t pairs = 0;
  std::uint64_t flows = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
};
/// No process of the job has a link from the port that an offer names. The offer still waits.
struct PeerUnknown {
  std::uint32_t id = 0;
};
/// Two offers name each other. The host must connect the program's QP to `qp_number`, and answer
/// with ProofTarget. Only the owner of the offered QP can then learn the Secret, since the relay's
/// device sends it to that QP number.
struct Challenge {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t psn = 0;
};
/// Both hosts have answered their Challenge. Only QPs with the same `placement` can share a
/// companion, since it stands for the relay's worker and devices.
struct Established {
  std::uint32_t id = 0;
  std::uint32_t placement = 0;
};
/// The relay takes the QP's descriptors from now on. The other fields describe the near QP.
struct LaneOpened {
  std::uint32_t id = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t psn = 0;
  /// How many descriptors the relay can keep for the companion.
  std::uint32_t window = 0;
};
/// The companion that ReadyToSend named has closed, or could not be opened. The host may try again
/// with a new one.
struct LaneRefused {
  std::uint32_t id = 0;
  Text reason;
};
/// The relay has destroyed the near QP of a companion, and has sent QpClosed for all its QPs.
struct CompanionClosed {
  std::uint32_t id = 0;
};
/// The relay has dropped an offer. The host may make it again.
struct OfferRejected {
  std::uint32_t id = 0;
  Text reason;
};
/// The relay forwards no more requests for this QP. Request number `completed` failed with
/// `status`. If that is IBV_WC_SUCCESS, the peer has gone, and that request and later ones get no
/// answer. The relay no longer touches the QP's ring or the memory of its requests.
struct QpClosed {
  std::uint32_t id = 0;
  std::uint32_t completed = 0;
  std::uint32_t status = 0;
};
struct BindAck {
  std::uint32_t id = 0;
};
/// The host must send datagrams for `peer` to the relay's QP `qp_number`, which is also the source
/// of the datagrams from `peer`.
struct FlowOpened {
  std::uint32_t id = 0;
  QpName peer;
  std::uint32_t peer_qkey = 0;
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
};
/// The flow to `peer` could not be opened, or has closed.
struct NoFlow {
  std::uint32_t id = 0;
  QpName peer;
  /// No process of the job has a link from the peer's port.
  std::uint32_t is_peer_unknown = 0;
  /// Why the relay refused the flow, if it did.
  Text refusal;
};
/// Answers PeerQuery.
struct PeerInfo {
  /// `unknown` means that the request came from a route that is not a tunnel. `foreign` means that
  /// the call belongs to another job.
  enum Verdict : std::uint16_t { known, unknown, foreign };
  std::uint32_t call = 0;
  Endpoint address;
  std::uint16_t verdict = known;
  PortName port{};
};

using Message =
    std::variant<Ping, Authenticate, PortAddress, PortQuery, Standby, TotalsQuery, Offer,
                 CancelOffer, ProofTarget, ChallengeResponse, OpenCompanion, CloseCompanion,
                 ReadyToSend, CloseQp, Bind, FlowRequest, FlowReady, ConnectTarget, CancelConnect,
                 PeerQuery, FarSubnet, LinkInfo, LinkRefused, Retiring, Draining, PortInfo, Totals,
                 PeerUnknown, Challenge, Established, LaneOpened, LaneRefused, CompanionClosed,
                 OfferRejected, QpClosed, BindAck, FlowOpened, NoFlow, PeerInfo>;

/// A message is encoded as its index in Message, in four bytes, followed by its struct.
inline constexpr std::size_t largest_message = 192;
std::size_t encode(const Message& message, std::span<std::byte, largest_message> bytes);
/// Absent if the index is unknown, or the size is not that of its struct.
std::optional<Message> decode(std::span<const std::byte> bytes);

}  // namespace ibrelay::wire
