#pragma once

#include "kinds/staged/session.hpp"

namespace ibrelay::kinds::staged {

/// An NVMe queue on a route whose backends list `subsystems`. A host names its subsystem only in
/// its first command, so the relay accepts the host first and chooses the backend afterwards.
///
/// Until then, any backend serves to find the port on which to build the circuit. The client's QP
/// is part of that circuit, so every later attempt must keep it.
class AcceptFirstSession final : public StagedSession {
 public:
  using StagedSession::StagedSession;

  void lose_device(const std::string& device) override;

 private:
  void on_built() override;
  void on_identity(std::optional<control::CloseReason> denial) override;
  void on_resolved(const cm::Resolved& server) override;
  void cancel_attempt(std::function<void()> then) override;
  void reject(control::CloseReason reason) override;
  void on_early_client_event(const cm::Event& event) override;
  void on_fault(worker::Side side, control::CloseReason reason) override;

  // By the time that a backend accepts, the client is connected.
  [[nodiscard]] bool has_answered_client() const override {
    return is_client_accepted_ && state() != State::closed;
  }
  void ready_client(cm::ReadDepths /*depths*/) override {}
  void accept_client(cm::ReadDepths /*depths*/, const cm::PrivateData& /*data*/) override {
    on_established();
  }

  [[nodiscard]] bool is_connecting() const { return is_client_accepted_ && !was_accepted(); }
  [[nodiscard]] control::Group* named_group() const;
  bool move_to(control::Group& other);

  bool is_client_accepted_ = false;
};

}  // namespace ibrelay::kinds::staged
