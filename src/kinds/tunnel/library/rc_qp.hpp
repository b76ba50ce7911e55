#pragma once

#include "base/os/random.hpp"
#include "kinds/tunnel/library/extended_qp.hpp"
#include "kinds/tunnel/library/links.hpp"
#include "kinds/tunnel/library/qp_proof.hpp"
#include "kinds/tunnel/library/send_queue.hpp"

namespace ibrelay::host {

/// Where a reliable QP's peer is: named by the program, or at the other end of an rdma_cm call.
struct Peer {
  wire::QpName name;
  std::uint32_t call = 0;
  /// The relay that has the call.
  std::size_t relay = 0;
};

/// A reliable QP whose peer is on the other fabric, from RTR until it is reset or destroyed.
///
/// The real QP stays in INIT while it is offered to relays, so that RTR waits for nobody. It is
/// connected to the relay that has its peer's offer, and proves itself there. The program sees the
/// states that it set.
class RcQp {
 public:
  /// Throws Error.
  RcQp(Core& core, Links& links, const Qp& qp, Cq& send_cq, const Peer& peer,
       const ibv_qp_attr& attributes, int mask);
  RcQp(const RcQp&) = delete;
  RcQp& operator=(const RcQp&) = delete;
  ~RcQp() { withdraw(); }

  /// Any change but a reset. Returns an errno value.
  int modify(const ibv_qp_attr& attributes, int mask, Core::Guard& guard);
  /// Replaces the real QP's attributes with the program's.
  void disguise(ibv_qp_attr& attributes) const;

  void on(const LinkPointer& link, const wire::Challenge& challenge);
  void on(const LinkPointer& link, const wire::Joined& joined);
  void on(const LinkPointer& link, const wire::Declined& declined);
  void on(const LinkPointer& link, const wire::Ended& ended);
  void on_down(const LinkPointer& link);
  /// Answers the challenge if its read has finished. Returns when to look again, which is never
  /// once there is no such read.
  os::TimePoint answer_challenge();
  /// Offers the QP where that is due, and fails requests that have waited as long as they would for
  /// a dead peer.
  void tend();
  /// Whether tend() is rarely needed.
  [[nodiscard]] bool is_settled() const {
    return (state_ == State::joined && !queue_.can_hold_requests()) || state_ == State::failed;
  }

  const std::uint32_t id;

 private:
  enum class State : std::uint8_t { offered, proving, proved, joined, orphaned, failed };

  void keep(const ibv_qp_attr& attributes, int mask);
  void offer();
  void offer_to(const LinkPointer& link);
  /// Whether a relay has paired the QP, and has not let go of it.
  [[nodiscard]] bool is_paired() const {
    return state_ > State::offered && state_ <= State::joined;
  }
  [[nodiscard]] wire::Path path_to_relay() const;
  void connect(const wire::Challenge& challenge);
  void fail_to_connect(const Error& error);
  /// Does nothing until the QP is both joined and ready to send.
  void begin_sending();
  void enter_error(Core::Guard& guard);
  void fail(ibv_wc_status status);
  void withdraw();
  [[nodiscard]] std::uint8_t companion_reads() const;
  [[nodiscard]] wire::ServiceClass service_class() const;
  [[nodiscard]] wire::Retries retries() const {
    return {shown_.timeout, shown_.retry_cnt, shown_.rnr_retry};
  }
  [[nodiscard]] os::Duration patience() const;
  [[nodiscard]] std::string explain_silence() const;

  Core& core_;
  Links& links_;
  const Qp& qp_;
  Cq& send_cq_;
  Peer peer_;
  ibv_qp_attr shown_{};
  /// For a program that has chosen none, so that its QPs spread over a network's paths.
  std::uint32_t flow_label_ = os::random_value<std::uint32_t>() % wire::flow_label_mask + 1;
  std::uint32_t companion_psn_ = 0;
  SendQueue queue_;
  std::optional<ExtendedQp> extended_;
  std::optional<QpProof> proof_;
  os::TimePoint challenged_at_;
  State state_ = State::offered;

  /// The links that have the offer, and once it is paired, the one that has the QP.
  std::vector<LinkPointer> holders_;
  os::TimePoint next_offer_ = os::at_once;
  std::size_t turn_;
  /// What a relay last said against it, for the user.
  std::string obstacle_;
  /// How many requests the relay finished, if it has said.
  std::optional<std::uint32_t> completed_;
  os::TimePoint deadline_ = os::never;
};

}  // namespace ibrelay::host
