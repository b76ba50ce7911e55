#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ibrelay/cm.hpp"

// This machine's InfiniBand ports, and why a lookup on their subnets has failed. An Error with the
// code ENETDOWN blames the subnet manager, and says nothing about the peer.
namespace ibrelay::cm {

struct InfinibandPort {
  /// Such as "mlx5_0:1".
  std::string name;
  ibv_port_state state = IBV_PORT_DOWN;
  /// The port's own GID, with no partition.
  Address gid;

  /// Whether the port has a link, which no subnet manager has yet brought up.
  [[nodiscard]] bool is_unmanaged() const {
    return state == IBV_PORT_INIT || state == IBV_PORT_ARMED;
  }
};

std::vector<InfinibandPort> infiniband_ports();

/// Throws Error if the port that leads to this IP address has no subnet manager. IPoIB is then
/// silent, as it is when the peer is down.
void require_managed_port(const CmId& id, const Address& destination);

/// Why the path query of `id` failed with `code`. Linux reports a missing path and a missing subnet
/// manager alike, so this asks for a path that must exist, and may wait half a second for it.
Error explain_path_failure(const CmId& id, int code);

/// The sources from which to look for `destination`, in turn. Subnets often share the prefix
/// fe80::, and Linux would try only the first port that has it.
std::vector<Address> sources_towards(const Address& destination);

/// Whether the subnet manager of an active port answers. Absent if the port cannot find out.
std::optional<bool> subnet_manager_answers(const InfinibandPort& port);

}  // namespace ibrelay::cm
