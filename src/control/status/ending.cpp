#include "control/status/ending.hpp"

#include <fmt/core.h>

#include <system_error>

#include "control/status/status.hpp"
#include "protocols/rsockets.hpp"

namespace ibrelay::control {

using datapath::Fault;
using datapath::Side;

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
    case Reason::connect_timeout: return "connect_timeout";
    case Reason::out_of_resources: return "out_of_resources";
  }
  return "unknown";
}

Reason failure_of(Side side) {
  return side == Side::client ? Reason::client_failed : Reason::server_failed;
}

Ending device_lost(const std::string& device) {
  return {Reason::device_removed, device + " has failed or been removed"};
}

std::optional<Ending> needs_one_sided(std::span<const std::byte> private_data) {
  constexpr std::string_view obstacle = "protocol: messages carries no one-sided traffic";
  for (const protocols::Protocol* protocol : protocols::all()) {
    if (protocol->recognises == nullptr || !protocol->recognises(private_data)) continue;
    return Ending{
        Reason::one_sided,
        fmt::format("the client speaks {0}, and {1}; set protocol: {0}", protocol->name, obstacle)};
  }
  if (!protocols::is_rsockets(private_data)) return std::nullopt;
  return Ending{Reason::one_sided,
                fmt::format("the client uses rsockets, which writes into its peer's memory; {}, "
                            "and no adapter carries rsockets; use TCP sockets through a TCP proxy "
                            "(rstream -T s), or measure with ib_send_bw -R",
                            obstacle)};
}

Ending Diagnosis::of(const Fault& fault) const {
  if (fault.is_flush()) return of_one_sided(fault.side, /*is_guess=*/true);
  switch (fault.kind) {
    case Fault::Kind::receive:
      return of_receive(fault.side, static_cast<ibv_wc_status>(fault.code));
    case Fault::Kind::send:
    case Fault::Kind::probe: return of_send(fault);
    case Fault::Kind::post:
      return {failure_of(fault.side),
              fmt::format("the device refused work for the {}'s leg: {}", name_of(fault.side),
                          std::generic_category().message(fault.code))};
    case Fault::Kind::protocol: break;
  }
  return {Reason::protocol_error,
          fmt::format("from the {}: {}", name_of(fault.side), fault.detail)};
}

Ending Diagnosis::of(Side side, ibv_event_type event) const {
  if (event == IBV_EVENT_QP_ACCESS_ERR) return of_one_sided(side, /*is_guess=*/false);
  if (event == IBV_EVENT_QP_REQ_ERR) return of_one_sided(side, /*is_guess=*/true);
  return {failure_of(side),
          fmt::format("on the {}'s leg: {}", name_of(side), ibv_event_type_str(event)), true};
}

Ending Diagnosis::of_receive(Side side, ibv_wc_status status) const {
  // Hardware reports the first for a message too long for its buffer, Soft-RoCE the second.
  if (status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR) {
    return {Reason::message_too_large,
            route.adapter != nullptr
                ? fmt::format("the {} sent a message larger than {} allows", name_of(side),
                              route.protocol_name())
                : fmt::format("the {} sent a message larger than max_message_size ({} bytes); "
                              "raise it",
                              name_of(side), route.max_message_size)};
  }
  if (status == IBV_WC_LOC_ACCESS_ERR) return of_one_sided(side, /*is_guess=*/false);
  return {failure_of(side), fmt::format("receiving from the {} failed: {}", name_of(side),
                                        ibv_wc_status_str(status))};
}

Ending Diagnosis::of_send(const Fault& fault) const {
  const auto status = static_cast<ibv_wc_status>(fault.code);
  const std::string_view peer = name_of(fault.side);
  if (status == IBV_WC_RETRY_EXC_ERR) {
    return {fault.side == Side::client ? Reason::client_silent : Reason::server_silent,
            fmt::format("the {} stopped acknowledging {}; its host or link is down", peer,
                        fault.kind == Fault::Kind::probe ? "keepalive probes" : "messages")};
  }
  if (fault.kind == Fault::Kind::probe) {
    return {failure_of(fault.side),
            fmt::format("the {} refused a keepalive probe ({}); if its QP forbids remote writes, "
                        "set keepalive: off",
                        peer, ibv_wc_status_str(status))};
  }
  const bool refused = status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;
  return {failure_of(fault.side),
          fmt::format("sending to the {} failed: {}{}", peer, ibv_wc_status_str(status),
                      refused ? fmt::format("; the {}'s receive buffer is probably smaller than "
                                            "the message",
                                            peer)
                              : "")};
}

Ending Diagnosis::of_one_sided(Side side, bool is_guess) const {
  // A QP can fail with no stated cause after an outage too. Only on a `messages` route is a read or
  // write the likelier cause: Soft-RoCE gives no other sign of one.
  if (route.datagrams || (route.adapter != nullptr && is_guess)) {
    return {failure_of(side),
            fmt::format("the device failed the QP on the {}'s leg and gave no cause; check that "
                        "link and the kernel's log",
                        name_of(side)),
            is_guess};
  }
  const std::string did = fmt::format("the {} {}tried an RDMA read or write", name_of(side),
                                      is_guess ? "probably " : "");
  if (route.adapter != nullptr) {
    return {failure_of(side), did + " outside the memory that it was offered"};
  }
  std::string remedy = "this looks like rping, so set protocol: rping";
  if (side != Side::server || !looks_like_rping()) {
    remedy = "set protocol if the program speaks one of ";
    for (const protocols::Protocol* each : protocols::all()) {
      remedy += fmt::format("{}{}", each->name, each == protocols::all().back() ? "" : ", ");
    }
    remedy += "; of perftest, only ib_send_bw -R and ib_send_lat -R cross";
  }
  return {Reason::one_sided,
          fmt::format("{}, and protocol: messages carries no one-sided traffic; {}{}", did, remedy,
                      is_guess ? "; if the program only sends, check that link" : ""),
          is_guess};
}

/// rping has no private data. Its server reads as soon as it has one message of 16 bytes.
bool Diagnosis::looks_like_rping() const {
  return totals.from.client.received == 1 && totals.from.client.bytes == 16 &&
         totals.from.server.received == 0;
}

}  // namespace ibrelay::control
