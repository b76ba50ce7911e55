#pragma once

#include "base/os/random.hpp"
#include "kinds/tunnel/library/companions.hpp"
#include "kinds/tunnel/library/extended_qp.hpp"
#include "kinds/tunnel/library/peers.hpp"
#include "kinds/tunnel/library/qp_proof.hpp"
#include "kinds/tunnel/library/send_queue.hpp"

namespace ibrelay::host {

/// A reliable QP's peer: named by the program, or at the other end of an rdma_cm call.
struct Peer {
  wire::QpName name;
  std::uint32_t call = 0;
  /// The relay that has the call.
  Address relay;
};

/// A reliable QP whose peer is on the other fabric, from RTR until it is reset or destroyed.
///
/// The real QP stays in INIT while it is offered to relays, so that the program's move to RTR does
/// not block. It is then connected to the relay that also has the peer's offer, and answers that
/// relay's challenge. The program always sees the states that it set.
class RcQp {
 public:
  /// Throws Error.
  RcQp(Runtime& runtime, Links& links, Peers& peers, Companions& companions, const Qp& qp,
       Cq& send_cq, Cq& receive_cq, const Peer& peer, const ibv_qp_attr& attributes, int mask);
  RcQp(const RcQp&) = delete;
  RcQp& operator=(const RcQp&) = delete;
  ~RcQp();

  /// Waits until neither the relay nor the companion will touch the memory of the QP's requests.
  /// With `wants_answers`, the relay first finishes those that it has. Call this before the
  /// destructor.
  void close_lane(Runtime::Guard& guard, bool wants_answers);
  /// Handles any ibv_modify_qp but a reset. Returns an errno value.
  int modify(const ibv_qp_attr& attributes, int mask, Runtime::Guard& guard);
  /// Replaces the result of ibv_query_qp with the attributes that the program set.
  void rewrite_qp_attributes(ibv_qp_attr& attributes) const;

  void on(const LinkPointer& link, const wire::Challenge& challenge);
  void on(const LinkPointer& link, const wire::Established& established);
  void on(const LinkPointer& link, const wire::LaneOpened& opened);
  void on(const LinkPointer& link, const wire::LaneRefused& refused);
  void on(const LinkPointer& link, const wire::PeerUnknown& unknown);
  void on(const LinkPointer& link, const wire::OfferRejected& declined);
  void on(const LinkPointer& link, const wire::QpClosed& ended);
  void on_down(const LinkPointer& link);
  /// Answers the challenge if the secret has come. Returns when to check again, or os::never if
  /// none is awaited.
  os::TimePoint answer_challenge();
  /// Makes any offer that is due. While there is no relay, it fails the QP once its requests have
  /// waited for retry_timeout().
  void run_timers();
  /// Tells the user if no relay can be used, or none knows the peer's port.
  void warn_if_peer_is_absent();
  /// Whether run_timers() is needed only at long intervals.
  [[nodiscard]] bool is_steady() const {
    return state_ == State::sending || state_ == State::failed ||
           (state_ == State::established && visible_.qp_state != IBV_QPS_RTS);
  }

  const std::uint32_t id;

 private:
  /// The QP is `sending` while the relay has its lane open. It is `disconnected` when its relay or
  /// its peer has gone, but no request has failed yet.
  enum class State : std::uint8_t {
    offered,
    proving,
    proved,
    established,
    sending,
    disconnected,
    failed
  };

  void record_attributes(const ibv_qp_attr& attributes, int mask);
  /// The links on which to offer the QP now.
  [[nodiscard]] std::vector<LinkPointer> candidates() const;
  /// Whether the QP is offered to one relay at a time, while its peer is offered to all.
  [[nodiscard]] bool chooses_relay(const std::vector<LinkPointer>& links) const {
    return peer_.call == 0 && !links.empty() && links.front()->info().tunnel.fabric == 0;
  }
  void offer();
  void offer_to(const LinkPointer& link);
  /// Whether a relay has paired the QP with its peer, and still has it.
  [[nodiscard]] bool is_paired() const {
    return state_ > State::offered && state_ <= State::sending;
  }
  [[nodiscard]] wire::Path path_to_relay() const;
  void connect(const wire::Challenge& challenge);
  void fail_to_connect(const Error& error);
  /// Asks for a lane, once the QP is established and the program has moved it to RTS.
  void begin_sending();
  [[nodiscard]] Companions::Key companion_key() const;
  [[nodiscard]] bool has_lost_companion() const;
  /// The real QP must accept a write for as long as the relay's secret is awaited.
  [[nodiscard]] unsigned real_access(unsigned wanted) const {
    return proof_ ? wanted | IBV_ACCESS_REMOTE_WRITE : wanted;
  }
  void disconnect();
  void enter_error(Runtime::Guard& guard);
  void fail(ibv_wc_status status);
  void close_at_relays();
  [[nodiscard]] wire::ServiceClass service_class() const;
  [[nodiscard]] wire::Retries retries() const {
    return {visible_.timeout, visible_.retry_cnt, visible_.rnr_retry};
  }
  [[nodiscard]] os::Duration retry_timeout() const;
  [[nodiscard]] std::string explain_timeout() const;
  /// Says why the peer cannot be reached, unless this QP has already given a reason.
  void warn(const std::string& why);

  Runtime& runtime_;
  Links& links_;
  Peers& peers_;
  Companions& companions_;
  const Qp& qp_;
  Cq& send_cq_;
  Peer peer_;
  /// The attributes as the program set them, which the real QP's need not match.
  ibv_qp_attr visible_{};
  /// The flow label that is used if the program sets none. It is random, so that the program's QPs
  /// spread over a network's equal-cost paths.
  std::uint32_t flow_label_ = os::random_value<std::uint32_t>() % wire::flow_label_mask + 1;
  std::uint32_t placement_ = 0;
  std::shared_ptr<Companion> companion_;
  SendQueue queue_;
  std::optional<ExtendedQp> extended_;
  std::optional<QpProof> proof_;
  os::TimePoint challenged_at_;
  State state_ = State::offered;

  /// The links on which the QP is offered. Once it is paired, only the link to that relay.
  std::vector<LinkPointer> offer_links_;
  /// When the QP is next offered or, once it is established, when it next asks for a lane.
  os::TimePoint next_offer_ = os::at_once;
  std::size_t next_relay_;
  os::TimePoint first_offered_;
  /// The relays whose last word was that they do not know the peer's port.
  std::set<Address> relays_without_peer_;
  /// Since when no relay has been usable, or none has known the peer's port.
  os::TimePoint absent_since_ = os::never;
  bool has_warned_ = false;
  /// The last reason that a relay gave for refusing or losing the QP, for the user.
  std::string last_error_;
  /// How many requests the relay finished, if it has said.
  std::optional<std::uint32_t> completed_;
  os::TimePoint deadline_ = os::never;
};

}  // namespace ibrelay::host
