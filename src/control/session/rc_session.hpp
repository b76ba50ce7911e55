#pragma once

#include "control/session/cm_session.hpp"

namespace ibrelay::control {

/// A reliable connection, from the backend's answer until it is open and probed. How it closes
/// depends on its kind of route. docs/architecture.md has a table of its states and events.
class RcSession : public CmSession {
 public:
  using CmSession::CmSession;

 protected:
  /// How many reads the relay should be able to have outstanding towards the client.
  [[nodiscard]] virtual std::uint8_t reads_of_client(cm::ReadDepths backend) const = 0;
  /// May change the private data of the backend's accept before the client sees it. Returns why
  /// the connection cannot go on, or null.
  virtual const char* review_accept(cm::PrivateData& /*data*/, cm::ReadDepths /*towards_client*/) {
    return nullptr;
  }
  /// Takes the client's QP to where it can send. Throws Error.
  virtual void ready_client(cm::ReadDepths depths);
  /// Passes the backend's accept on to the client.
  virtual void accept_client(cm::ReadDepths depths, const cm::PrivateData& data);
  /// The client's leg is up.
  virtual void on_established();
  /// While draining, waits for the work in flight, and then closes.
  virtual void finish_work() = 0;

  /// Whether the client has been sent an accept.
  [[nodiscard]] virtual bool has_answered_client() const { return is_live(); }

  /// Enters `open`, and lets the tasks forward what they have held. It also establishes the
  /// server's leg, unless that has ended already.
  void open(bool server_is_up);
  /// Whether the client is known to have its leg up, though rdma_cm may not have said so.
  [[nodiscard]] bool is_client_up() const { return is_client_up_; }

 private:
  [[nodiscard]] cm::ReadDepths depths_for_backend() const final;
  void on_answer(const cm::Event& event) final;
  void on_leg_event(worker::Side side, const cm::Event& event) final;
  void on_comm_established() final;
  void drain() final;

  [[nodiscard]] cm::ReadDepths depths_for_client(cm::ReadDepths backend) const;
  [[nodiscard]] cm::ReadDepths device_depths() const;
  void accept(cm::Responded response);
  void schedule_probe();

  bool is_client_up_ = false;
  bool drains_when_open_ = false;
};

}  // namespace ibrelay::control
