#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "kinds/tunnel/wire/messages.hpp"
#include "rdma/reliable_qp.hpp"

namespace ibrelay::host {

/// The P_Key that all ports of the virtual subnet show, since programs compare theirs.
inline constexpr std::uint16_t virtual_partition_key = 0xffff;

/// A port through which a relay is reached, and how its program is shown it. wire/names.hpp says
/// why that may differ from the truth.
struct PortView {
  std::string device;
  /// The kernel's names for the device.
  __be64 node_guid = 0;
  int device_index = -1;
  /// The path to a relay, which says the port's number and the GID that it uses.
  wire::Path path;
  bool is_infiniband = false;
  ibv_gid gid{};
  wire::Welcome welcome;

  [[nodiscard]] bool is_virtual() const { return welcome.has_virtual_subnet != 0; }
  void disguise(ibv_port_attr& attributes) const;
  [[nodiscard]] ibv_gid virtual_gid() const;
  /// The virtual LID of a port on this host's fabric. `source` matters only on RoCE.
  [[nodiscard]] std::uint16_t lid_of_neighbour(std::uint16_t lid, const wire::Ip& source) const;
  // Between a program's path to a port on its own fabric, and the device's.
  void make_real(ibv_ah_attr& address) const;
  void make_virtual(ibv_ah_attr& address) const;
  // The virtual subnet has one partition, at index 0, which is really that of the relay.
  [[nodiscard]] std::uint16_t real_partition_index(std::uint16_t shown) const;
  [[nodiscard]] std::uint16_t shown_partition_index(std::uint16_t real) const;
};

/// What the relays have said of the two fabrics. Any thread may ask, under any lock.
class PortViews {
 public:
  /// A port keeps its first view, since its program may have told others of it. Throws Error.
  const PortView& add(ibv_context* context, const wire::Path& path, const wire::Welcome& welcome,
                      const std::vector<wire::FarSubnet>& subnets);

  /// Null for a port through which no relay has been reached.
  [[nodiscard]] const PortView* find(const ibv_context* context, unsigned port) const;
  /// The same, by the kernel's names. `device_index` is negative where it gives none.
  [[nodiscard]] const PortView* find(__be64 node_guid, int device_index, unsigned port) const;
  /// Shows a port as its program is to see it.
  void disguise(const ibv_context* context, unsigned port, ibv_port_attr& attributes) const;
  /// Whether a port is on InfiniBand, and has no place in a virtual subnet that other ports have.
  /// Its real LIDs would be taken for virtual ones, and the reverse.
  [[nodiscard]] bool hides(ibv_context* context, std::uint8_t port) const;
  /// Whether an address is across the tunnel from that port, or with null from all of them.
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
