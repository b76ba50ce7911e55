#pragma once

#include "kinds/tunnel/relay/companion.hpp"
#include "kinds/tunnel/relay/linked_session.hpp"
#include "kinds/tunnel/relay/message_lease.hpp"
#include "kinds/tunnel/task/tunnel_circuit.hpp"

namespace ibrelay::kinds::tunnel {

/// Two programs' reliable QPs, from the moment at which each has named the other.
///
/// Nothing crosses until each host has proved that it controls the QP that it offered. That
/// connects the QP for good, so the hosts prove in turn. If the first fails, the second has lost
/// nothing. If the second fails, the first keeps its place, and a competing offer takes the
/// second's.
class Pair final : public LinkedSession, private worker::TunnelLane::Observer {
 public:
  using Offers = worker::PerSide<wire::Offer>;

  static control::Cost cost(const Offers& offers, const config::Route& route);

  Pair(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
       const Offers& offers, worker::Side first);
  ~Pair() override;

  void end(control::CloseReason reason) override;

  void on_proof_target(worker::Side side, const wire::ProofTarget& target);
  /// Returns false if the host has given a wrong secret.
  bool accept_proof(worker::Side side, std::uint64_t secret);
  /// Absent unless this side's lane waits for a companion, and none has been made for it yet.
  std::optional<Companion::Template> claim_template(worker::Side side);
  /// Records why that companion could not be made, for the answer to the ReadyToSend that follows.
  void note_refusal(worker::Side side, const control::CloseReason& reason) {
    from_[side].refusal = reason;
  }
  /// `companion` is null if the one that the host names has closed.
  void on_sending(worker::Side side, const wire::ReadyToSend& sending, Companion* companion);
  void on_qp_closed(worker::Side side, bool wants_answers);

  // These are for the companion that has been given to on_sending().
  void on_companion_ready(worker::Side side);
  void on_companion_closed(worker::Side side, const control::CloseReason& reason);
  /// The relay is being destroyed, and the companion goes first.
  void forget_companion(worker::Side side);

 private:
  /// While `writing`, the worker has yet to post the secret, and the QP must be left alone.
  enum class Proof : std::uint8_t { not_asked, asked, writing, written, given };
  enum class Lane : std::uint8_t { unopened, open, closing, closed };
  /// What concerns one host, and the requests that it sends.
  struct Direction {
    Proof proof = Proof::not_asked;
    std::uint64_t secret = 0;
    /// The first PSN of the relay's QP that faces the sender's own QP.
    std::uint32_t psn = 0;
    wire::ReadyToSend sending;
    bool has_claimed_template = false;
    std::optional<control::CloseReason> refusal;
    Companion* companion = nullptr;
    Lane lane = Lane::unopened;
    bool has_stopped = false;
    ibv_wc_status failure = IBV_WC_SUCCESS;
  };

  static worker::TunnelCircuit::Shape shape_for(const Offers& offers, const config::Route& route);

  void start() override;
  void tear_down() override;
  void on_host_lost(worker::Side side, const control::CloseReason& reason) override;
  void on_fault(worker::Side side, control::CloseReason reason) override;
  void on_secret_posted(worker::Side to) override;
  void on_opened(worker::Side from) override;
  void on_stopped(const worker::TunnelLane::Stopped& stop) override;
  void on_near_side_closed(worker::Side from, std::uint32_t completed) override;

  std::unique_ptr<control::Lease> make_lease(const control::Lease::Owner& owner) override {
    return std::make_unique<MessageLease>(owner, *tunnel_);
  }

  std::unique_ptr<worker::Circuit> make_circuit();
  /// Whether the circuit is built, and a host has yet to prove its QP.
  [[nodiscard]] bool is_proving() const {
    return state() == State::connecting && deadline_ != os::never;
  }
  [[nodiscard]] wire::Path path_to(worker::Side side) const;
  [[nodiscard]] worker::Side next_to_prove() const;
  /// Returns false after aborting the session.
  bool modify_qp(worker::Side side, std::initializer_list<QpTransition> transitions);
  bool connect_qp(worker::Side side, std::uint32_t psn, const wire::Retries& retries);
  bool reset_qp(worker::Side side);
  void challenge(worker::Side side);
  void review_proof();
  /// Detaches the second host, which has not proved its QP, so that another offer can take its
  /// place.
  void evict_second();
  void join();
  /// Tells a host that its QP will not be joined.
  void send_not_joined(worker::Side side, const wire::Text& reason);
  void refuse_lane(worker::Side side, const std::optional<control::CloseReason>& reason);
  /// Has QpClosed sent to a host, as soon as its lane has stopped using that host's memory.
  void close_lane(worker::Side side);
  void drain(control::CloseReason reason, os::Duration timeout);
  void finish_once_lanes_have_closed();

  Offers offers_;
  worker::Side first_;
  Placement placement_ = 0;
  worker::TunnelCircuit* tunnel_ = nullptr;
  worker::PerSide<Direction> from_;
  os::TimePoint deadline_ = os::never;
};

}  // namespace ibrelay::kinds::tunnel
