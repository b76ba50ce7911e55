#include "control/session/address_checks.hpp"

#include <fmt/format.h>

#include <arpa/inet.h>
#include "config/placement.hpp"
#include "rdma/grh.hpp"

namespace ibrelay::control {
namespace {

Gid bytes_of(const ibv_gid& gid) { return std::to_array(gid.raw); }

/// A GID as its IP address is written, which for RoCE over IPv4 is the dotted form.
std::string text_of(const ibv_gid& gid) {
  const Gid bytes = bytes_of(gid);
  const std::span last_four = std::span(bytes).last(4);
  std::array<char, INET6_ADDRSTRLEN> text{};
  return gid_of(last_four) == bytes ? inet_ntop(AF_INET, last_four.data(), text.data(), text.size())
                                    : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

bool is_datagram(const cm::Requested& request) {
  return request.point.transport == cm::Transport::datagram;
}

AddressChecks::Verdict denial(std::string why) {
  return {CloseReason{Reason::denied, std::move(why)}};
}

AddressChecks::Verdict check_on_roce(const cm::Requested& request) {
  // A RoCE GID is an IP address.
  if (is_datagram(request) || gid_of(request.peer.host_bytes()) == bytes_of(request.peer_gid))
    return {};
  return denial(fmt::format("its request names {}, but came from {}", request.peer.host(),
                            text_of(request.peer_gid)));
}

AddressChecks::Verdict check_on_infiniband(const cm::Requested& request,
                                           const cm::Path& to_claimed) {
  if (is_datagram(request)) return {.path = to_claimed};
  if (bytes_of(to_claimed.peer_gid) == bytes_of(request.peer_gid)) return {};
  return denial(fmt::format(
      "its request names {}, which belongs to port {}, but came from port {}; if one host has "
      "both, set arp_ignore to 1 there",
      request.peer.host(), text_of(to_claimed.peer_gid), text_of(request.peer_gid)));
}

}  // namespace

void AddressChecks::check(const cm::Requested& request, os::Duration timeout,
                          const OnVerdict& on_verdict) {
  if (!is_infiniband(request.port)) return on_verdict(check_on_roce(request));
  const auto lookup = lookups_.emplace(lookups_.end(), services_.cm, services_.runtime.timers);
  const auto finish = [this, lookup, on_verdict](const Verdict& verdict) {
    lookups_.erase(lookup);
    on_verdict(verdict);
  };
  lookup->start(
      {.source = request.local.with_port(0),
       .destination = request.peer,
       .timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout),
       .address_only = !is_datagram(request)},
      [finish, request](const cm::Resolved& found) {
        finish(check_on_infiniband(request, found.path));
      },
      [finish, claimed = request.peer](const cm::Failed& failed) {
        finish(denial(fmt::format("its request names {}, which cannot be looked up: {}",
                                  claimed.host(), failed.failure.text.str())));
      });
}

bool AddressChecks::is_infiniband(const cm::Port& port) const {
  try {
    return services_.ports.devices.open(port.device.str())
               ->context.query_port(port.number)
               .link_layer == IBV_LINK_LAYER_INFINIBAND;
  } catch (const Error&) {
    // The lookup is right for either kind of port, and fails if the device has gone.
    return true;
  }
}

bool needs_address_check(const cm::Requested& request, const config::Route& route) {
  const bool goes_by_address = !route.allow.empty() || !route.deny.empty() ||
                               !route.source_rules.empty() || has_placement(route);
  return request.peer.family() != AF_IB && (goes_by_address || is_datagram(request));
}

}  // namespace ibrelay::control
