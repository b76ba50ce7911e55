#pragma once

#include "kinds/tunnel/relay/linked_session.hpp"

namespace ibrelay::kinds::tunnel {

/// One rdma_cm connection between two programs. The relay passes on its request, its answer and its
/// end. It has no QP: each program's is offered under the call's number, and joined as any other.
class Call final : public LinkedSession {
 public:
  Call(Origin origin, control::Ticket ticket, const cm::Requested& request);

  void on(const cm::Event& event) override;
  void end(control::CloseReason reason) override;

  void dial(HostLink& link, const wire::ConnectTarget& message);
  /// Tells a party to the call who the other is. The first process to ask that may have received
  /// the request becomes the callee.
  wire::PeerInfo identify(HostLink& link);
  /// The other party to the call. Null if `link` is not a party, or the other is unknown or gone.
  [[nodiscard]] const HostLink* peer_of(const HostLink& link) const;
  /// Replaces the retry counts that a program got from the relay's rdma_cm with those that it would
  /// have got from its peer on a direct connection.
  void restore_retries(wire::ReadyToSend& sending, worker::Side from) const;
  void on_pairs_closed();

 private:
  void start() override;
  void tear_down() override;

  /// A call is a connect request, and is rejected for any reason as other routes' are.
  [[nodiscard]] bool is_rejection(const control::CloseReason& /*reason*/) const override {
    return true;
  }
  [[nodiscard]] const Address& requester() const override { return request_.peer; }
  void on_host_lost(worker::Side side, const control::CloseReason& reason) override;

  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == caller_ ? 0U : 1U};
  }
  /// The read depths to offer one side, given those of the other side and the device's limits.
  [[nodiscard]] cm::ReadDepths depths_towards(cm::ReadDepths depths, worker::Side towards) const;
  void resolve_when_linked(os::TimePoint deadline);
  void on_callee(const cm::Event& event);
  void reject(const control::CloseReason& reason, const cm::PrivateData& data);
  void close_leg(worker::Side side, const cm::PrivateData& rejection = {});

  cm::Requested request_;
  worker::Side caller_;
  worker::Side callee_;
  std::uint32_t number_;
  worker::PerSide<bool> leg_exists_{};
  /// The RNR retry count for the sends from each side.
  worker::PerSide<std::uint8_t> rnr_retries_{};
};

}  // namespace ibrelay::kinds::tunnel
