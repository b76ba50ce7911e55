#include "control/session/diagnosis.hpp"

#include <fmt/core.h>

#include <system_error>

#include "control/routing/route_kind.hpp"

namespace ibrelay::control {

using worker::Fault;
using worker::Side;

CloseReason Diagnosis::of(const Fault& fault) const {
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

CloseReason Diagnosis::of(Side side, ibv_event_type event) const {
  if (event == IBV_EVENT_QP_ACCESS_ERR) return of_one_sided(side, /*is_guess=*/false);
  if (event == IBV_EVENT_QP_REQ_ERR) return of_one_sided(side, /*is_guess=*/true);
  return {failure_of(side),
          fmt::format("on the {}'s leg: {}", name_of(side), ibv_event_type_str(event)), true};
}

CloseReason Diagnosis::of_receive(Side side, ibv_wc_status status) const {
  // Hardware reports the first for a message too long for its buffer, Soft-RoCE the second.
  if (status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR) {
    return {Reason::message_too_large,
            fmt::format("the {} sent a message larger than {}", name_of(side),
                        kind_of(route).describe_size_limit(route))};
  }
  if (status == IBV_WC_LOC_ACCESS_ERR) return of_one_sided(side, /*is_guess=*/false);
  return {failure_of(side), fmt::format("receiving from the {} failed: {}", name_of(side),
                                        ibv_wc_status_str(status))};
}

CloseReason Diagnosis::of_send(const Fault& fault) const {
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

CloseReason Diagnosis::of_one_sided(Side side, bool is_guess) const {
  // A QP can fail with no stated cause after an outage too. Only on a `messages` route is a read or
  // write the likelier cause: Soft-RoCE gives no other sign of one.
  using OneSided = RouteKind::OneSided;
  const OneSided treatment = kind_of(route).one_sided();
  if (treatment == OneSided::impossible || (treatment == OneSided::staged && is_guess)) {
    return {failure_of(side),
            fmt::format("the device failed the QP on the {}'s leg and gave no cause; check that "
                        "link and the kernel's log",
                        name_of(side)),
            is_guess};
  }
  const std::string did = fmt::format("the {} {}tried an RDMA read or write", name_of(side),
                                      is_guess ? "probably " : "");
  if (treatment == OneSided::staged) {
    return {failure_of(side), did + " outside the memory that it was offered"};
  }
  std::string remedy = "this looks like rping, so set protocol: rping";
  if (side != Side::server || !looks_like_rping()) {
    remedy = "set protocol if the program speaks one of ";
    for (const protocols::Protocol* each : protocols::all()) {
      remedy += fmt::format("{}{}", each->name, each == protocols::all().back() ? "" : ", ");
    }
    remedy +=
        "; of perftest, only ib_send_bw -R and ib_send_lat -R cross this way, and any program "
        "under ibrelay exec with protocol: tunnel";
  }
  return {Reason::one_sided,
          fmt::format("{}, and protocol: messages carries no one-sided traffic; {}{}", did, remedy,
                      is_guess ? "; if the program only sends, check that link" : ""),
          is_guess};
}

/// rping has no private data by which to recognise it, but its server reads as soon as it has one
/// message of 16 bytes.
bool Diagnosis::looks_like_rping() const {
  return totals.from.client.received == 1 && totals.from.client.bytes == 16 &&
         totals.from.server.received == 0;
}

}  // namespace ibrelay::control
