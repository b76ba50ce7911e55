#pragma once

#include <set>
#include <vector>

#include "base/os/interfaces.hpp"
#include "ibrelay/cm.hpp"
#include "kinds/tunnel/wire/names.hpp"
#include "kinds/tunnel/wire/path.hpp"

namespace ibrelay::host {

/// An RDMA port of this host, as one of its IP addresses uses it.
struct LocalPort {
  /// The port and address to which an id is bound. Throws Error.
  static LocalPort of(const CmId& id);

  /// "mlx5_0:1".
  [[nodiscard]] std::string name() const {
    return device + ':' + std::to_string(path.address.port_num);
  }
  [[nodiscard]] bool is_same_port(const LocalPort& other) const {
    return device == other.device && path.address.port_num == other.path.address.port_num;
  }

  Address ip_address;
  std::string device;
  /// These two identify the device in the kernel's rdma_cm responses.
  __be64 node_guid = 0;
  int device_index = -1;
  bool is_infiniband = false;
  ibv_gid gid{};
  /// The path from the port to itself, which gives its number, LID, GID index and partition.
  wire::Path path;
  /// On RoCE, every GID of the port. That includes a link-local one that is no interface's address.
  std::set<wire::Ip> gids;
};

/// The IP addresses of this host that belong to RDMA ports. The runtime's lock guards it.
class LocalPorts {
 public:
  struct Entry {
    LocalPort port;
    wire::Subnet subnet;
  };

  /// Asks rdma_cm for the port of each address that is new.
  void scan(const std::vector<os::InterfaceAddress>& addresses);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const LocalPort* find(const Address& address) const;
  /// Every address and GID by which a peer may name the port.
  [[nodiscard]] std::set<wire::Ip> names_of(const LocalPort& port) const;
  /// Whether an address is in the subnet of one of the ports. All links share the link-local one,
  /// which therefore does not count.
  [[nodiscard]] bool is_neighbour(const wire::Ip& address) const;
  /// "mlx5_0:1 has 192.0.2.2/24", for each address that is not link-local.
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<Entry> entries_;
  /// The last error that kept an address from being examined.
  std::string failure_;
};

}  // namespace ibrelay::host
