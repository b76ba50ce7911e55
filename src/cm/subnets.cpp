#include "cm/subnets.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/os/socket.hpp"
#include "base/os/sysfs.hpp"
#include "cm/ids.hpp"
#include "cm/path_finder.hpp"

namespace ibrelay::cm {
namespace {

constexpr const char* devices_folder = "/sys/class/infiniband";

std::filesystem::path folder_of(const std::string& port) {
  const std::size_t colon = port.rfind(':');
  return fmt::format("{}/{}/ports/{}", devices_folder, port.substr(0, colon),
                     port.substr(colon + 1));
}

std::optional<InfinibandPort> infiniband_port_of(const CmId& id) {
  const Port port = port_of(id.get());
  const std::string name = fmt::format("{}:{}", port.device.str(), port.number);
  for (InfinibandPort& each : infiniband_ports()) {
    if (each.name == name) return std::move(each);
  }
  return std::nullopt;
}

/// Returns the port's GID in a partition of which it is a full member. A limited member would not
/// do, because it has no path to itself.
std::optional<Address> full_member_address(const InfinibandPort& port) {
  const std::filesystem::path keys = folder_of(port.name) / "pkeys";
  for (const std::string& index : os::names_in(keys)) {
    const std::string key = os::read_line(keys / index);
    // Keys are all formatted like "0xffff", so they compare as text. 0x8000 is an empty entry.
    if (key > "0x8000") return Address::from_numeric(port.gid.host() + '/' + key, 0);
  }
  return std::nullopt;
}

Error no_subnet_manager(std::string_view call, const InfinibandPort& port) {
  return {call, ENETDOWN,
          fmt::format("no subnet manager answers on {}; start one, such as opensm", port.name)};
}

}  // namespace

std::vector<InfinibandPort> infiniband_ports() {
  std::vector<InfinibandPort> ports;
  for (const std::string& device : os::names_in(devices_folder)) {
    for (const std::string& number :
         os::names_in(std::filesystem::path(devices_folder) / device / "ports")) {
      const std::string name = fmt::format("{}:{}", device, number);
      const std::filesystem::path folder = folder_of(name);
      if (os::read_line(folder / "link_layer") != "InfiniBand") continue;
      const auto state = os::read_number(folder / "state").value_or(IBV_PORT_DOWN);
      const auto gid = Address::from_numeric("gid:" + os::read_line(folder / "gids/0"), 0);
      ports.push_back({name, static_cast<ibv_port_state>(state), gid.value_or(Address())});
    }
  }
  return ports;
}

void require_managed_port(const CmId& id, const Address& destination) {
  if (std::ranges::none_of(infiniband_ports(), &InfinibandPort::is_unmanaged)) return;
  std::optional<InfinibandPort> port = infiniband_port_of(id);
  if (id->verbs == nullptr) {
    // An id learns its port only when the lookup succeeds, so the routing table is asked.
    const EventChannel channel;
    const CmId bound(channel, id->ps);
    bound.bind(os::source_towards(destination));
    port = infiniband_port_of(bound);
  }
  if (port && port->is_unmanaged()) throw no_subnet_manager("rdma_resolve_addr", *port);
}

std::vector<Address> sources_towards(const Address& destination) {
  if (destination.family() != AF_IB) return {Address()};
  const auto prefix_of = [](const Address& gid) { return gid.host_bytes().first(8); };
  std::vector<Address> sources;
  for (const InfinibandPort& port : infiniband_ports()) {
    if (port.state == IBV_PORT_ACTIVE && port.gid.family() == AF_IB &&
        std::ranges::equal(prefix_of(port.gid), prefix_of(destination))) {
      sources.push_back(port.gid);
    }
  }
  return sources.empty() ? std::vector{Address()} : sources;
}

std::optional<bool> subnet_manager_answers(const InfinibandPort& port) {
  const std::optional<Address> own = full_member_address(port);
  if (!own) return std::nullopt;
  try {
    PathFinder(RDMA_PS_TCP, std::chrono::milliseconds(500)).find(*own, *own);
    return true;
  } catch (const Error& error) {
    if (error.code() == EINVAL || error.code() == ETIMEDOUT) return false;
    return std::nullopt;
  }
}

Error explain_path_failure(const CmId& id, int code) {
  constexpr std::string_view call = "rdma_resolve_route";
  const std::optional<InfinibandPort> port = infiniband_port_of(id);
  if (!port) return {call, code};
  if (code != EINVAL) return no_subnet_manager(call, *port);
  const std::optional<bool> answers = subnet_manager_answers(*port);
  if (!answers) {
    return {call, ENETDOWN,
            fmt::format("no path from {}; check that a subnet manager runs (sminfo), and that the "
                        "peer's port is up and in this partition",
                        port->name)};
  }
  if (!*answers) return no_subnet_manager(call, *port);
  return {call, EHOSTUNREACH,
          fmt::format("the subnet manager of {} knows no path; check that the peer's port is up, "
                      "and in this subnet and partition",
                      port->name)};
}

}  // namespace ibrelay::cm
