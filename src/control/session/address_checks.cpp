#include "control/session/address_checks.hpp"

#include <fmt/format.h>

#include "config/placement.hpp"
#include "wire/names.hpp"

namespace ibrelay::control {
namespace {

wire::Ip bytes_of(const ibv_gid& gid) { return std::to_array(gid.raw); }

std::string text_of(const ibv_gid& gid) { return wire::address_of(bytes_of(gid), 0).host(); }

std::optional<Ending> denial_for(const std::string& objection) {
  return objection.empty() ? std::nullopt : std::optional(Ending{Reason::denied, objection});
}

}  // namespace

void AddressChecks::check(const cm::Requested& request, os::Duration timeout, Verdict verdict) {
  if (!is_infiniband(request.port)) {
    // A RoCE GID is an IP address.
    return verdict(denial_for(wire::ip_of(request.peer) == bytes_of(request.peer_gid)
                                  ? ""
                                  : fmt::format("its request names {}, but came from {}",
                                                request.peer.host(), text_of(request.peer_gid))));
  }
  const cm::LegId leg{++services_.last_own_number, 1};
  Lookup& lookup = lookups_.try_emplace(leg, services_.timers).first->second;
  lookup.claimed = request.peer.with_port(0);
  lookup.sender = request.peer_gid;
  lookup.verdict = std::move(verdict);
  lookup.deadline.after(timeout, [this, leg] {
    finish(leg, "no port answers for the address that its request names");
  });
  services_.cm.send(cm::Resolve{.leg = leg,
                                .source = request.local.with_port(0),
                                .destination = request.peer,
                                .timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout),
                                .address_only = true});
}

bool AddressChecks::is_infiniband(const cm::Port& port) const {
  try {
    return services_.devices.open(port.device.str())->context.query_port(port.number).link_layer ==
           IBV_LINK_LAYER_INFINIBAND;
  } catch (const Error&) {
    // The lookup is right for either kind of port, and fails if the device has gone.
    return true;
  }
}

bool AddressChecks::on(const cm::Event& event) {
  const auto found = lookups_.find(cm::leg_of(event).value_or(cm::LegId()));
  if (found == lookups_.end()) return false;
  const Lookup& lookup = found->second;
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    finish(found->first, fmt::format("its request names {}, which cannot be looked up: {}",
                                     lookup.claimed.host(), failed->failure.text.str()));
  } else if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    finish(found->first,
           bytes_of(resolved->peer_gid) == bytes_of(lookup.sender)
               ? ""
               : fmt::format("its request names {}, which belongs to port {}, but came from port "
                             "{}; if one host has both, set arp_ignore to 1 there",
                             lookup.claimed.host(), text_of(resolved->peer_gid),
                             text_of(lookup.sender)));
  }
  return true;
}

void AddressChecks::finish(cm::LegId leg, const std::string& objection) {
  const Verdict verdict = std::move(lookups_.at(leg).verdict);
  lookups_.erase(leg);
  services_.close_leg(leg);
  verdict(denial_for(objection));
}

void AddressChecks::stop() {
  for (const auto& [leg, lookup] : lookups_) services_.close_leg(leg);
  lookups_.clear();
}

bool needs_address_check(const cm::Requested& request, const config::Route& route) {
  const bool goes_by_address = !route.allow.empty() || !route.deny.empty() ||
                               !route.source_rules.empty() || has_placement(route);
  return goes_by_address && request.peer.family() != AF_IB &&
         request.point.transport == cm::Transport::reliable;
}

}  // namespace ibrelay::control
