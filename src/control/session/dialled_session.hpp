#pragma once

#include "control/routing/dial_plan.hpp"
#include "control/session/session.hpp"

namespace ibrelay::control {

/// A session that a client asked for. It holds the request while it tries one backend after
/// another, and rejects it if none will do. What follows a backend's answer is the subclass's.
///
/// Where the backend depends on the client's first message, it accepts the client first. Any
/// backend then serves to find the port on which to build the circuit, which every later attempt
/// keeps.
class DialledSession : public Session {
 public:
  DialledSession(Origin origin, Ticket ticket, const cm::Requested& request);

  void begin() final;
  void on(const cm::Event& event) final;
  void end(CloseReason reason) final;
  void abort(CloseReason reason) final;
  void lose_device(const std::string& device) final;

 protected:
  virtual std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) = 0;
  [[nodiscard]] virtual cm::ReadDepths depths_for_backend() const { return {}; }
  /// Takes any event while connecting that is not a refusal, and calls commit() if it is an accept.
  virtual void on_answer(const cm::Event& event) = 0;

  // After commit().
  virtual void on_leg_event(worker::Side side, const cm::Event& event) = 0;
  virtual void on_leg_failure(worker::Side side, CloseReason reason) = 0;
  virtual void wind_down() = 0;
  [[nodiscard]] virtual std::string_view committed_state_name() const = 0;

  /// Settles on the current backend. From here on, the end is a close and not a rejection.
  void commit();
  /// Turns the client away, with `data` as the rejection's private data.
  void reject(const CloseReason& reason, const cm::PrivateData& data);
  void reject(const CloseReason& reason) { reject(reason, refusal_data()); }
  /// Ends the hearing: tries the backends that list this subsystem, or any if it is empty.
  void dial_for(std::string subsystem);
  void close_leg(worker::Side side);
  worker::PerSide<worker::End> open_ends(const cm::Resolved& server, Spread spread) {
    return Session::open_ends({request_.port, server.port},
                              {request_.transitions.init, server.init}, spread);
  }
  /// Takes one leg's reliable QP to where it can send, with the ECE options that its peer offered.
  void ready_qp(worker::Side side, const cm::Transitions& transitions,
                std::optional<cm::ReadDepths> depths);
  /// Stops both legs and frees everything. Calling it again does nothing.
  void release();

  [[nodiscard]] bool is_committed() const { return phase_ == Phase::committed; }
  [[nodiscard]] bool is_hearing() const { return phase_ == Phase::hearing; }
  [[nodiscard]] bool accepted_client_first() const { return accepted_client_first_; }
  [[nodiscard]] const cm::Requested& request() const { return request_; }
  [[nodiscard]] cm::LegId leg_id(worker::Side side) const {
    return {id_, side == worker::Side::client ? 0 : attempt_};
  }

 private:
  enum class Phase : std::uint8_t {
    waiting,
    resolving,
    building,
    connecting,
    committed,
    over,
    hearing,    ///< After building: the client is accepted, and has yet to say what it wants.
    declining,  ///< Before over: a client that was accepted is being told that it is refused.
  };

  [[nodiscard]] std::string_view state_name() const final;
  void on_fault(worker::Side side, CloseReason reason) final;

  [[nodiscard]] const ibv_ah_attr& client_path() const {
    return request_.transitions.ready_to_receive.attributes.ah_attr;
  }
  /// Why the address just taken from the plan cannot be dialled, if so.
  [[nodiscard]] std::optional<CloseReason> objection_to(const Address& address) const;

  void enter(Phase next);
  void plan();
  void dial_next();
  void offer_ece(worker::Side side);
  void on_failure(const cm::Failure& failure);
  void on_source_failure(const cm::Failure& failure);
  void on_rejection(const cm::PrivateData& data);
  void build(const cm::Resolved& resolved);
  void hear_client();
  void keep_circuit(const cm::Resolved& resolved);
  void connect();
  void limit_attempt(os::TimePoint share_ends);
  void limit_whole_connect();
  void attempt_failed(const std::string& why);
  void abandon_attempt(const std::string& why, os::Duration pause = {});
  void give_up();
  void hang_up(const cm::PrivateData& data);
  [[nodiscard]] cm::PrivateData refusal_data() const {
    return kind_of(settings()).refusal_data(settings());
  }
  void leave_setup();

  cm::Requested request_;
  Phase phase_ = Phase::waiting;
  bool in_setup_ = false;
  bool accepted_client_first_ = false;
  std::string subsystem_;
  os::TimePoint deadline_;
  SourceChoice source_;
  DialPlan plan_;
  std::uint32_t attempt_ = 0;
  os::Duration resend_interval_{};
  std::uint32_t stale_rejections_ = 0;
  /// The private data of the last rejection after which another backend was to be tried.
  std::optional<cm::PrivateData> server_rejection_;
  worker::PerSide<std::optional<ibv_ece>> peer_ece_;
  worker::PerSide<bool> leg_exists_{true, false};
};

}  // namespace ibrelay::control
