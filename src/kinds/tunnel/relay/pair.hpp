#pragma once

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
class Pair final : public LinkedSession {
 public:
  using Offers = worker::PerSide<wire::Offer>;

  static worker::TunnelCircuit::Shape shape_for(const Offers& offers, const config::Route& route);

  Pair(Origin origin, control::Ticket ticket, worker::PerSide<HostLink*> links,
       const Offers& offers, worker::Side first);

  void end(control::CloseReason reason) override;

  /// Returns false if the host has given a wrong secret.
  bool accept_proof(worker::Side side, std::uint64_t secret);
  void on_sending(worker::Side side, const wire::ReadyToSend& sending);
  void on_qp_closed(worker::Side side) { on_host_lost(side, {disconnect_reason(side)}); }

 private:
  enum class Proof : std::uint8_t { not_asked, asked, given };
  struct Direction {
    Proof proof = Proof::not_asked;
    /// The first PSN of the relay's QP that faces the sender's own QP.
    std::uint32_t psn = 0;
    bool is_open = false;
    bool has_stopped = false;
    bool has_sent_qp_closed = false;
  };

  void start() override;
  void tear_down() override;
  void on_host_lost(worker::Side side, const control::CloseReason& reason) override;
  void on_fault(worker::Side side, control::CloseReason reason) override;

  std::unique_ptr<control::Lease> make_lease(const control::Lease::Owner& owner) override {
    return std::make_unique<MessageLease>(owner, *tunnel_);
  }

  std::unique_ptr<worker::Circuit> make_circuit();
  /// Whether the circuit is built, and a host has yet to prove its QP.
  [[nodiscard]] bool is_proving() const {
    return state() == State::connecting && deadline_ != os::never;
  }
  [[nodiscard]] wire::Path path_to(worker::Side side) const;
  [[nodiscard]] std::uint8_t reads_towards(worker::Side side, std::uint8_t served) const;
  [[nodiscard]] worker::Side next_to_prove() const;
  void challenge(worker::Side side);
  void review_proof();
  /// Detaches the second host, which has not proved its QP, so that another offer can take its
  /// place.
  void evict_second();
  void join();
  void open(worker::Side from, const wire::ReadyToSend& sending);
  /// Tells a host that its QP will not be joined.
  void send_not_joined(worker::Side side, const wire::Text& reason);
  void on_stop(const worker::TunnelLane::Stopped& stop);
  void send_qp_closed(worker::Side side, ibv_wc_status status);
  void drain(control::CloseReason reason, os::Duration timeout);

  Offers offers_;
  worker::TunnelCircuit::Shape shape_;
  worker::Side first_;
  std::uint32_t companion_psn_;
  worker::TunnelCircuit* tunnel_ = nullptr;
  worker::PerSide<Direction> from_;
  os::TimePoint deadline_ = os::never;
};

}  // namespace ibrelay::kinds::tunnel
