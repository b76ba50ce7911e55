#include "kinds/tunnel/relay/host_table.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

/// A host that claims more addresses than this for one port is known only by the first ones.
constexpr std::size_t most_claims_per_link = 1024;

}  // namespace

void HostTable::count(Ports& ports, const HostLink& link, const wire::Ip& address,
                      bool is_present) {
  const HostLink::Identity& host = link.host();
  const auto entry = ports.try_emplace({host.job, host.side, address}).first;
  std::uint32_t& links = entry->second[host.name];
  if ((is_present ? ++links : --links) == 0) entry->second.erase(host.name);
  if (entry->second.empty()) ports.erase(entry);
}

void HostTable::count_seen(const HostLink& link, bool is_present) {
  for (const wire::Ip& address : {link.host().name, wire::ip_of(link.host().address)}) {
    count(seen_, link, address, is_present);
  }
}

void HostTable::add(const HostLink& link) {
  claims_.try_emplace(&link);
  count_seen(link, true);
  set_dependent(link, true);
}

void HostTable::on(HostLink& link, const wire::PortAddress& message) {
  std::set<wire::Ip>& claims = claims_.at(&link);
  const bool is_present = message.is_present != 0;
  const bool has_changed =
      is_present ? claims.size() < most_claims_per_link && claims.insert(message.address).second
                 : claims.erase(message.address) != 0;
  if (has_changed) count(claimed_, link, message.address, is_present);
}

void HostTable::on(HostLink& link, const wire::PortQuery& query) const {
  wire::PortInfo answer{.name = query.name};
  if (const auto near = port_with(link.host().job, link.host().side, query.name)) {
    answer = {query.name, *near, wire::PortInfo::near};
  } else if (const auto far = far_port_with(link, query.name)) {
    answer = {query.name, *far, wire::PortInfo::far};
  }
  link.send(answer);
}

void HostTable::on(HostLink& link, const wire::Standby& standby) {
  set_dependent(link, standby.has_other_relay == 0 && link.takes_new_work());
}

void HostTable::set_dependent(const HostLink& link, bool is_dependent) {
  const auto entry = dependent_.try_emplace(link.host().job).first;
  is_dependent ? void(entry->second.insert(&link)) : void(entry->second.erase(&link));
  if (entry->second.empty()) dependent_.erase(entry);
}

void HostTable::forget(const HostLink& link) {
  const auto claims = claims_.extract(&link);
  if (!claims) return;
  for (const wire::Ip& address : claims.mapped()) count(claimed_, link, address, false);
  count_seen(link, false);
  set_dependent(link, false);
}

std::optional<wire::PortName> HostTable::port_with(const wire::Digest& job, worker::Side side,
                                                   const wire::Ip& address) const {
  const Key key(job, side, address);
  const Ports& ports = seen_.contains(key) ? seen_ : claimed_;
  const auto found = ports.find(key);
  if (found == ports.end() || found->second.size() != 1) return std::nullopt;
  return found->second.begin()->first;
}

}  // namespace ibrelay::kinds::tunnel
