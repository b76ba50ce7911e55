#pragma once

#include "control/session/dialled_session.hpp"

namespace ibrelay::control {

/// A session that an rdma_cm request asked for. For each backend it resolves the route, builds a
/// circuit on the port that leads there, and connects. A subclass handles the backend's answer.
class CmSession : public DialledSession {
 public:
  CmSession(Origin origin, Ticket ticket, const cm::Requested& request);

  void on(const cm::Event& event) final;
  void end(CloseReason reason) final;
  void lose_device(const std::string& device) override;

 protected:
  virtual std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) = 0;
  /// The backend's route is known. This builds the circuit, and calls on_built().
  virtual void on_resolved(const cm::Resolved& server);
  virtual void on_built() { connect(); }
  [[nodiscard]] virtual cm::ReadDepths depths_for_backend() const { return {}; }
  /// Takes any answer of the backend's that is not a refusal, and calls commit() if it accepts.
  virtual void on_answer(const cm::Event& event) = 0;
  /// Takes an event of the client's leg before commit().
  virtual void on_early_client_event(const cm::Event& /*event*/) {}

  // These are called only after commit().
  virtual void on_leg_event(worker::Side side, const cm::Event& event) = 0;
  virtual void on_leg_failure(worker::Side side, CloseReason reason) = 0;
  /// Starts a planned close.
  virtual void drain() = 0;

  void cancel_attempt(std::function<void()> then) override;
  void on_fault(worker::Side side, CloseReason reason) override;

  void connect();
  /// Makes the current backend the session's for good, and enters `next`.
  void commit(State next);
  /// Gives up the session's place among the route's connects in progress.
  void leave_setup();
  void close_leg(worker::Side side);
  worker::PerSide<worker::End> open_ends(const cm::Resolved& server, Spread spread) {
    return Session::open_ends({request_.port, server.port},
                              {request_.transitions.init, server.init}, spread);
  }
  /// Takes one leg's reliable QP to where it can send, with the ECE options that its peer offered.
  void ready_qp(worker::Side side, const cm::Transitions& transitions,
                std::optional<cm::ReadDepths> depths);

  [[nodiscard]] const cm::Requested& request() const { return request_; }
  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == worker::Side::client ? 0 : attempt_};
  }

 private:
  void start() final;
  void tear_down() final;
  [[nodiscard]] std::optional<CloseReason> check_target(const Address& target) const final;
  void dial(const Address& target) final;
  void give_up() final;

  void on_failure(const cm::Failed& failed);
  void on_rejection(const cm::PrivateData& data);
  void offer_ece(worker::Side side);
  [[nodiscard]] const ibv_ah_attr& client_path() const {
    return request_.transitions.ready_to_receive.attributes.ah_attr;
  }
  [[nodiscard]] cm::PrivateData refusal_data() const {
    return kind_of(settings()).refusal_data(settings());
  }

  cm::Requested request_;
  bool in_setup_ = false;
  std::uint32_t attempt_ = 0;
  os::Duration resend_interval_{};
  std::uint32_t stale_rejections_ = 0;
  /// The private data of the last rejection by a backend.
  std::optional<cm::PrivateData> server_rejection_;
  worker::PerSide<std::optional<ibv_ece>> peer_ece_;
  worker::PerSide<bool> leg_exists_{true, false};
};

}  // namespace ibrelay::control
