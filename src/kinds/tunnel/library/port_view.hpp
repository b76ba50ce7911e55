#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "kinds/tunnel/library/local_ports.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::host {

/// The P_Key that all ports of the virtual subnet show, since programs compare theirs.
inline constexpr std::uint16_t virtual_partition_key = 0xffff;

/// A local port that has a relay, and how it appears to the program. wire/names.hpp explains why
/// that may differ from the real port.
struct PortView : LocalPort {
  wire::TunnelInfo tunnel;
  std::uint8_t rail = 0;

  [[nodiscard]] bool is_virtual() const { return tunnel.has_virtual_subnet != 0; }
  void rewrite_port_attributes(ibv_port_attr& attributes) const;
  /// Each rail has a subnet prefix of its own, so that UCX pairs only ports of the same rail.
  [[nodiscard]] __be64 virtual_prefix() const;
  [[nodiscard]] ibv_gid virtual_gid() const {
    return {.global = {virtual_prefix(), gid.global.interface_id}};
  }
  [[nodiscard]] std::uint16_t virtual_lid() const {
    return lid_of_neighbour(path.address.dlid, std::to_array(gid.raw));
  }
  /// What the user knows a port on the other fabric as: its address, or its real LID.
  [[nodiscard]] std::string describe_far(const wire::PortName& port) const;
  /// Points a path at a port on the other fabric.
  void point_at_far(const wire::PortName& port, ibv_ah_attr& address) const;
  /// The virtual LID of a port on this host's fabric. `source` matters only on RoCE.
  [[nodiscard]] std::uint16_t lid_of_neighbour(std::uint16_t lid, const wire::Ip& source) const;
  // These convert a path to a port on the same fabric between its virtual and its real form.
  void make_real(ibv_ah_attr& address) const;
  void make_virtual(ibv_ah_attr& address) const;
  // These convert P_Key indexes. The virtual subnet has one partition, at index 0, which stands for
  // the partition of the link to the relay.
  [[nodiscard]] std::uint16_t real_partition_index(std::uint16_t shown) const;
  [[nodiscard]] std::uint16_t shown_partition_index(std::uint16_t real) const;
};

/// What the relays have reported about the two fabrics. Any thread may call it, under any lock.
class PortViews {
 public:
  explicit PortViews(bool shows_all_ports) : shows_all_ports_(shows_all_ports) {}

  /// Records a port that has a relay. A port keeps its first view, since the program may already
  /// have given that address to its peers. Throws std::runtime_error if the two views contradict
  /// each other.
  const PortView& add(const PortView& view, const std::vector<wire::Subnet>& far_subnets);

  /// Null for a port that has no relay.
  [[nodiscard]] const PortView* find(const LocalPort& port) const;
  [[nodiscard]] const PortView* find(const ibv_context* context, unsigned port) const;
  /// The same, by the identifiers in an rdma_cm response. `device_index` is negative if the kernel
  /// gives none.
  [[nodiscard]] const PortView* find(__be64 node_guid, int device_index, unsigned port) const;
  /// Rewrites the result of ibv_query_port to what the program must see. A port that has no relay
  /// is shown as down, or else libraries would try to reach far peers through it.
  void rewrite_port_attributes(const ibv_context* context, unsigned port,
                               ibv_port_attr& attributes) const;
  /// Whether the program must not use a port at all. That is so for an InfiniBand port with no
  /// relay while other ports are in a virtual subnet, since real and virtual LIDs would be
  /// confused.
  [[nodiscard]] bool forbids(ibv_context* context, std::uint8_t port) const;
  /// Whether an address is in a subnet that the relays of the port `from` lead to. If that is null,
  /// any port's relays may, provided that no port is on that fabric itself.
  [[nodiscard]] bool is_far(const wire::Ip& address, const PortView* from = nullptr) const;

 private:
  struct Entry {
    [[nodiscard]] bool leads_to(const wire::Ip& address) const;

    PortView view;
    std::vector<wire::Subnet> far_subnets;
  };

  [[nodiscard]] const PortView* find_if(auto matches) const;
  [[nodiscard]] bool has_virtual_subnet() const;

  bool shows_all_ports_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace ibrelay::host
