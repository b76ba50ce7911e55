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

  void dial(HostLink& link, const wire::ConnectTarget& dial);
  /// Tells the process that has the request who made it, and takes it for the callee.
  wire::CallerInfo identify(HostLink& link);
  /// The other party to the call. Null if `link` is none, or the other is unknown or gone.
  [[nodiscard]] const HostLink* other_than(const HostLink& link) const;
  /// Each program sees the relay's retry counts. Puts back those that it would see directly.
  void correct(wire::ReadyToSend& sending, worker::Side from) const;
  void on_parted();

 private:
  void start() override;
  void tear_down() override;

  /// A call is a connect request, and is rejected for any reason as other routes' are.
  [[nodiscard]] bool is_rejection(const control::CloseReason& /*reason*/) const override {
    return true;
  }
  [[nodiscard]] const Address& requester() const override { return request_.peer; }
  void lose_host(worker::Side side, const control::CloseReason& reason) override;

  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == caller_ ? 0U : 1U};
  }
  /// What the other end offered, from the point of view of the relay that stands in for it.
  [[nodiscard]] cm::ReadDepths imitate(cm::ReadDepths depths, worker::Side towards) const;
  void resolve_when_linked(os::TimePoint deadline);
  void on_callee(const cm::Event& event);
  void reject(const control::CloseReason& reason, const cm::PrivateData& data);
  void close_leg(worker::Side side, const cm::PrivateData& rejection = {});

  cm::Requested request_;
  worker::Side caller_;
  worker::Side callee_;
  std::uint32_t number_;
  worker::PerSide<bool> leg_exists_{};
  /// For the sends from each side.
  worker::PerSide<std::uint8_t> rnr_retries_{};
};

}  // namespace ibrelay::kinds::tunnel
