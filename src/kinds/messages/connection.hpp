#pragma once

#include "control/session/connection.hpp"

namespace ibrelay::kinds::messages {

/// A connection whose sends cross as they are. When one leg ends, the messages that arrived on it
/// are still delivered to the other.
class MessageConnection final : public control::Connection {
 public:
  using Connection::Connection;

 private:
  std::unique_ptr<datapath::Circuit> make_circuit(const cm::Resolved& server) override;
  [[nodiscard]] std::uint8_t reads_of_client(cm::ReadDepths backend) const override {
    return backend.served;
  }
  void on_established() override;
  void on_leg_failure(datapath::Side side, control::Ending ending) override;
  void finish_work() override { await_quiet(UINT64_MAX, now()); }

  void await_quiet(std::uint64_t last_activity, os::TimePoint last_progress);
  void close(datapath::Side ended);
  void await_delivery(std::uint64_t last_confirmed, os::TimePoint last_progress);
  void time_out();

  /// The first leg to end. While accepting, only the server's is remembered here.
  std::optional<datapath::Side> ended_;
};

}  // namespace ibrelay::kinds::messages
