#include "control/status/close_reason.hpp"

namespace ibrelay::control {

using worker::Side;

std::string_view name_of(Reason reason) {
  switch (reason) {
    case Reason::client_disconnected: return "client_disconnected";
    case Reason::server_disconnected: return "server_disconnected";
    case Reason::stopped: return "stopped";
    case Reason::drained: return "drained";
    case Reason::closed_by_operator: return "closed_by_operator";
    case Reason::idle: return "idle";
    case Reason::client_failed: return "client_failed";
    case Reason::server_failed: return "server_failed";
    case Reason::client_silent: return "client_silent";
    case Reason::server_silent: return "server_silent";
    case Reason::message_too_large: return "message_too_large";
    case Reason::one_sided: return "one_sided";
    case Reason::protocol_error: return "protocol_error";
    case Reason::close_timeout: return "close_timeout";
    case Reason::stop_timeout: return "stop_timeout";
    case Reason::device_removed: return "device_removed";
    case Reason::denied: return "denied";
    case Reason::draining: return "draining";
    case Reason::max_connect_rate: return "max_connect_rate";
    case Reason::max_connections: return "max_connections";
    case Reason::max_connections_per_client: return "max_connections_per_client";
    case Reason::memory_limit: return "memory_limit";
    case Reason::memlock: return "memlock";
    case Reason::too_many_pending: return "too_many_pending";
    case Reason::backend_rejected: return "backend_rejected";
    case Reason::backend_unreachable: return "backend_unreachable";
    case Reason::private_data_too_long: return "private_data_too_long";
    case Reason::private_data_unsupported: return "private_data_unsupported";
    case Reason::connect_timeout: return "connect_timeout";
    case Reason::out_of_resources: return "out_of_resources";
  }
  return "unknown";
}

Reason failure_of(Side side) {
  return side == Side::client ? Reason::client_failed : Reason::server_failed;
}

CloseReason device_lost(const std::string& device) {
  return {Reason::device_removed, device + " has failed or been removed"};
}

}  // namespace ibrelay::control
