#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "worker/common/side.hpp"

namespace ibrelay::control {

/// Why a connection was closed or rejected. The names appear in logs, status and metrics.
enum class Reason : std::uint8_t {
  // Orderly, as long as nothing was left undelivered.
  client_disconnected,
  server_disconnected,
  stopped,
  drained,
  closed_by_operator,
  idle,
  // Abnormal.
  client_failed,
  server_failed,
  client_silent,
  server_silent,
  message_too_large,
  one_sided,
  protocol_error,
  close_timeout,
  stop_timeout,
  device_removed,
  // Before the client was accepted.
  denied,
  draining,
  max_connect_rate,
  max_connections,
  max_connections_per_client,
  memory_limit,
  memlock,
  too_many_pending,
  backend_rejected,
  backend_unreachable,
  private_data_too_long,
  private_data_unsupported,
  connect_timeout,
  out_of_resources,
};

std::string_view name_of(Reason reason);
constexpr bool is_orderly(Reason reason) { return reason <= Reason::idle; }

struct CloseReason {
  Reason code = Reason::stopped;
  /// The cause in words, and the remedy where there is one.
  std::string detail;
  /// The cause is only a guess, and the other worker or the device may yet report a better one.
  bool is_guess = false;

  /// A close has several symptoms, in any order. The log keeps the one that says most.
  [[nodiscard]] bool explains_more_than(const CloseReason& other) const {
    return weight() > other.weight();
  }

 private:
  [[nodiscard]] int weight() const { return is_orderly(code) ? 0 : (is_guess ? 1 : 2); }
};

Reason failure_of(worker::Side side);
CloseReason device_lost(const std::string& device);

}  // namespace ibrelay::control
