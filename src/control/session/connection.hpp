#pragma once

#include "control/session/dialled_session.hpp"

namespace ibrelay::control {

/// A reliable connection, from the backend's answer to its close.
class Connection : public DialledSession {
 public:
  Connection(Origin origin, Ticket ticket, const cm::Requested& request);
  ~Connection() override;

 private:
  /// A connection only moves forward through these, and only winding_down may be skipped.
  enum class State : std::uint8_t { accepting, open, winding_down, closing };

  [[nodiscard]] cm::ReadDepths depths_for_backend() const override;
  void on_answer(const cm::Event& event) override;
  void on_leg_event(datapath::Side side, const cm::Event& event) override;
  void on_leg_failure(datapath::Side side, Ending ending) override;
  void on_other(const datapath::Event& event) override;
  void wind_down() override;
  [[nodiscard]] std::string_view committed_state_name() const override;

  [[nodiscard]] cm::ReadDepths depths_for_client(cm::ReadDepths backend) const;
  [[nodiscard]] cm::ReadDepths device_depths() const;
  /// Whether closing a staged connection now would cut off a request.
  [[nodiscard]] bool is_busy() const;

  void enter(State next);
  void accept(cm::Responded response);
  void open();
  void schedule_probe();
  void await_quiet(std::uint64_t last_activity, os::TimePoint last_progress);
  void await_requests(os::TimePoint deadline);
  void close(datapath::Side ended);
  void await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress);
  void time_out();

  State state_ = State::accepting;
  /// The first leg to end. While accepting, only the server's is remembered here.
  std::optional<datapath::Side> ended_;
  std::optional<os::TimePoint> requests_finished_;
  bool client_heard_ = false;
  bool wind_down_when_open_ = false;
};

}  // namespace ibrelay::control
