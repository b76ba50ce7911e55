#pragma once

#include "control/session/dialled_session.hpp"

namespace ibrelay::control {

/// A reliable connection, from the backend's answer until it is open and probed. How it closes
/// depends on its kind of route. docs/architecture.md has a table of its states and events.
class RcSession : public DialledSession {
 public:
  using DialledSession::DialledSession;

 protected:
  /// A connection only moves forward through these, and only winding_down may be skipped.
  enum class State : std::uint8_t { accepting, open, winding_down, closing };

  /// How many reads the relay should be able to have outstanding towards the client.
  [[nodiscard]] virtual std::uint8_t reads_of_client(cm::ReadDepths backend) const = 0;
  /// May change the private data of the backend's accept before the client sees it. Returns why
  /// the connection cannot go on, or null.
  virtual const char* review_accept(cm::PrivateData& /*data*/, cm::ReadDepths /*towards_client*/) {
    return nullptr;
  }
  /// The client's leg is up.
  virtual void on_established();
  /// In winding_down: waits for the work in hand, and then closes.
  virtual void finish_work() = 0;

  void on_other(const worker::Event& event) override;

  [[nodiscard]] State state() const { return state_; }
  void enter(State next);
  /// Lets the tasks forward what has waited. A server's leg that has ended is not established.
  void open(bool server_is_up);
  /// Whether the client is known to have its leg up, though rdma_cm may not have said so.
  [[nodiscard]] bool client_was_heard() const { return client_heard_; }

 private:
  [[nodiscard]] cm::ReadDepths depths_for_backend() const final;
  void on_answer(const cm::Event& event) final;
  void on_leg_event(worker::Side side, const cm::Event& event) final;
  void wind_down() final;
  void apply_rate_limits() final;
  [[nodiscard]] std::string_view committed_state_name() const final;

  [[nodiscard]] cm::ReadDepths depths_for_client(cm::ReadDepths backend) const;
  [[nodiscard]] cm::ReadDepths device_depths() const;
  void accept(cm::Responded response);
  void schedule_probe();

  State state_ = State::accepting;
  bool client_heard_ = false;
  bool wind_down_when_open_ = false;
};

}  // namespace ibrelay::control
