#pragma once

#include <map>
#include <set>

#include "kinds/tunnel/relay/host_link.hpp"

namespace ibrelay::kinds::tunnel {

/// Finds the ports of each job by their names and addresses.
///
/// The relay sees for itself the name of a link's port and the address that the link comes from. It
/// has only the host's word for the port's other addresses and GIDs. Those therefore count only
/// within the host's job, and only while no other port of the job has or claims them.
class HostTable {
 public:
  void add(const HostLink& link);
  void on(HostLink& link, const wire::PortAddress& message);
  void on(HostLink& link, const wire::PortQuery& query) const;
  void on(HostLink& link, const wire::Standby& standby);
  void retire(const HostLink& link) { set_dependent(link, false); }
  void forget(const HostLink& link);
  /// Notes when hosts were asked to replace their links, as all are by a reload or an upgrade.
  void expect_replacements(os::TimePoint since) {
    replaced_by_ = since + wire::replacement_timeout;
  }
  /// Until then, a process that has no link may only be slow to make its new one.
  [[nodiscard]] os::TimePoint replaced_by() const { return replaced_by_; }

  /// The name of the port on this side that has `address`. Absent if no process of the job has a
  /// link from there.
  [[nodiscard]] std::optional<wire::PortName> port_with(const wire::Digest& job, worker::Side side,
                                                        const wire::Ip& address) const;
  /// The same for a peer of `link`.
  [[nodiscard]] std::optional<wire::PortName> far_port_with(const HostLink& link,
                                                            const wire::Ip& address) const {
    return port_with(link.host().job, opposite(link.host().side), address);
  }
  [[nodiscard]] bool is_own_address(const HostLink& link, const wire::Ip& address) const {
    return port_with(link.host().job, link.host().side, address) == link.host().name;
  }
  /// Whether some process of the job may have no other relay than this one.
  [[nodiscard]] bool is_needed_by(const wire::Digest& job) const {
    return dependent_.contains(job);
  }

 private:
  using Key = std::tuple<wire::Digest, worker::Side, wire::Ip>;
  /// How many links of each port give an address.
  using Ports = std::map<Key, std::map<wire::PortName, std::uint32_t>>;

  static void count(Ports& ports, const HostLink& link, const wire::Ip& address, bool is_present);
  void count_seen(const HostLink& link, bool is_present);
  void set_dependent(const HostLink& link, bool is_dependent);

  os::TimePoint replaced_by_ = os::at_once;
  Ports seen_;
  Ports claimed_;
  std::map<const HostLink*, std::set<wire::Ip>> claims_;
  std::map<wire::Digest, std::set<const HostLink*>> dependent_;
};

}  // namespace ibrelay::kinds::tunnel
