#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ibrelay/cm.hpp"

// Lists this machine's InfiniBand ports, and explains failed lookups on their subnets. An Error
// with the code ENETDOWN means that the subnet manager is at fault, and says nothing about the
// peer.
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

/// Throws Error if the port that leads to this IP address has no subnet manager. IPoIB then times
/// out, just as it does when the peer is down.
void require_managed_port(const CmId& id, const Address& destination);

/// Explains why the path query of `id` failed with `code`. Linux gives the same code for a missing
/// path and a missing subnet manager, so this queries a path that must exist, and may block for
/// half a second.
Error explain_path_failure(const CmId& id, int code);

/// Returns the sources to try, in order, to reach `destination`. Subnets often share the prefix
/// fe80::, and Linux would try only the first port that has it.
std::vector<Address> sources_towards(const Address& destination);

/// Whether the subnet manager of an active port answers. Returns nothing if that cannot be tested.
std::optional<bool> subnet_manager_answers(const InfinibandPort& port);

}  // namespace ibrelay::cm
