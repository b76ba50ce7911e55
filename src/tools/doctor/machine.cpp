#include "tools/doctor/machine.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/os/sysfs.hpp"
#include "rdma/mlx5/self_test.hpp"
#include "worker/device.hpp"

namespace ibrelay::doctor {
namespace {

void probe_addresses(Machine& machine) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    config::Subnet subnet{Address(entry->ifa_addr)};
    if (subnet.address.family() != AF_INET && subnet.address.family() != AF_INET6) continue;
    const Address mask(entry->ifa_netmask);
    for (const std::uint8_t byte : mask.host_bytes()) {
      subnet.prefix_length += static_cast<unsigned>(std::popcount(byte));
    }
    // A labelled address is listed under a name such as eth0:1.
    const std::string label = entry->ifa_name;
    machine.addresses[label.substr(0, label.find(':'))].push_back(subnet);
  }
  freeifaddrs(list);
}

void probe_device(const std::string& device, Machine& machine) {
  try {
    const worker::Device opened(device);
    if (opened.is_connectx()) machine.self_tests[device] = mlx5::run_self_test(device);
    const Context& context = opened.context;
    for (unsigned port = 1; port <= context.query_device().phys_port_cnt; ++port) {
      const ibv_mtu code = context.query_port(static_cast<std::uint8_t>(port)).active_mtu;
      machine.mtus[fmt::format("{}:{}", device, port)] = 128U << code;
    }
  } catch (const Error&) {
    // check_devices() reports why the device cannot be opened.
    return;
  }
}

}  // namespace

Machine Machine::probe() {
  Machine machine{.host = os::Host::probe(), .verbs_devices = device_names()};
  probe_addresses(machine);
  for (const std::string& device : machine.verbs_devices) probe_device(device, machine);
  const auto nodes = machine.root / "dev/infiniband";
  for (const std::string& node : os::names_in(nodes)) {
    if (access((nodes / node).c_str(), R_OK | W_OK) != 0) machine.forbidden_nodes.push_back(node);
  }
  return machine;
}

bool path_exists(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

}  // namespace ibrelay::doctor
