#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "kinds/tunnel/wire/messages.hpp"
#include "kinds/tunnel/wire/path.hpp"

namespace ibrelay::host {

/// The P_Key that all ports of the virtual subnet show, since programs compare theirs.
inline constexpr std::uint16_t virtual_partition_key = 0xffff;

/// A local port through which a relay is reached, and how it appears to the program. wire/names.hpp
/// explains why that may differ from the real port.
struct PortView {
  std::string device;
  /// These two identify the device in the kernel's rdma_cm responses.
  __be64 node_guid = 0;
  int device_index = -1;
  /// The path to a relay, which gives the port's number and its GID index.
  wire::Path path;
  bool is_infiniband = false;
  ibv_gid gid{};
  wire::LinkInfo link_info;

  [[nodiscard]] bool is_virtual() const { return link_info.has_virtual_subnet != 0; }
  void rewrite_port_attributes(ibv_port_attr& attributes) const;
  [[nodiscard]] ibv_gid virtual_gid() const;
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
  /// Records a link's port. A port keeps its first view, since the program may already have given
  /// that address to its peers. Throws Error.
  const PortView& add(ibv_context* context, const wire::Path& path, const wire::LinkInfo& link_info,
                      const std::vector<wire::FarSubnet>& subnets);

  /// Null for a port through which no relay has been reached.
  [[nodiscard]] const PortView* find(const ibv_context* context, unsigned port) const;
  /// The same, by the identifiers in an rdma_cm response. `device_index` is negative if the kernel
  /// gives none.
  [[nodiscard]] const PortView* find(__be64 node_guid, int device_index, unsigned port) const;
  /// Rewrites the result of ibv_query_port to what the program must see.
  void rewrite_port_attributes(const ibv_context* context, unsigned port,
                               ibv_port_attr& attributes) const;
  /// Whether a port must be hidden from the program. That is so for an InfiniBand port with no
  /// relay while other ports are in a virtual subnet, since real and virtual LIDs would be
  /// confused.
  [[nodiscard]] bool hides(ibv_context* context, std::uint8_t port) const;
  /// Whether an address is on the other fabric as seen from the port `from`, or from every port if
  /// that is null.
  [[nodiscard]] bool is_far(const wire::Ip& address, const PortView* from = nullptr) const;
  /// The name of the port that a program's path leads to, if that is on the other fabric.
  [[nodiscard]] std::optional<wire::PortName> far_end_of(const ibv_ah_attr& address,
                                                         const PortView* view) const;

 private:
  [[nodiscard]] bool has_virtual_subnet() const;

  mutable std::mutex mutex_;
  std::list<PortView> views_;
  /// The fabric of each address and prefix length.
  std::map<std::pair<wire::Ip, std::uint32_t>, unsigned> subnets_;
};

}  // namespace ibrelay::host
