#include <fmt/format.h>
#include <net/if_arp.h>

#include <algorithm>
#include <set>

#include "base/os/sysfs.hpp"
#include "cm/subnets.hpp"
#include "config/addresses.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {
namespace {

constexpr unsigned largest_mtu = 4096;
constexpr const char* start_subnet_manager =
    "sudo systemctl start opensm  # on one host of this fabric";

struct Port {
  std::string device;
  std::string number;
  /// The device and port, such as "mlx5_0:1".
  std::string name;
  std::filesystem::path folder;
  bool infiniband = false;
  /// The port's state, such as "ACTIVE".
  std::string state;
  /// The network interfaces that give the port its addresses.
  std::set<std::string> interfaces;
  /// The GID types of an Ethernet port, such as "IB/RoCE v1" and "RoCE v2".
  std::set<std::string> gid_types;
};

/// Reads a state from sysfs without its number: "4: ACTIVE" gives "ACTIVE".
std::string state_in(const std::filesystem::path& file) {
  const std::string line = os::read_line(file);
  return line.substr(line.find(' ') + 1);
}

/// Finds the port's interfaces through its PCI device, which IPoIB and iWARP interfaces share.
/// Their dev_port counts from 0, while RDMA ports count from 1.
void find_sibling_interfaces(const Machine& machine, Port& port) {
  const auto siblings = machine.root / "sys/class/infiniband" / port.device / "device/net";
  for (const std::string& interface : os::names_in(siblings)) {
    const auto index = os::read_number(siblings / interface / "dev_port").value_or(0);
    const bool ipoib = os::read_number(siblings / interface / "type") == ARPHRD_INFINIBAND;
    if (std::to_string(index + 1) == port.number && ipoib == port.infiniband) {
      port.interfaces.insert(interface);
    }
  }
}

Port read_port(const Machine& machine, const std::string& device, const std::string& number) {
  Port port{device, number, device + ':' + number,
            machine.root / "sys/class/infiniband" / device / "ports" / number};
  port.infiniband = os::read_line(port.folder / "link_layer") == "InfiniBand";
  port.state = state_in(port.folder / "state");
  for (const std::string& index : os::names_in(port.folder / "gid_attrs/ndevs")) {
    const std::string interface = os::read_line(port.folder / "gid_attrs/ndevs" / index);
    if (interface.empty()) continue;
    port.interfaces.insert(interface);
    port.gid_types.insert(os::read_line(port.folder / "gid_attrs/types" / index));
  }
  if (port.interfaces.empty()) find_sibling_interfaces(machine, port);
  return port;
}

std::string first_interface(const Port& port) {
  return port.interfaces.empty() ? "INTERFACE" : *port.interfaces.begin();
}

void check_dead_link(const Port& port, Verdict verdict, Report& report) {
  const std::string physical = state_in(port.folder / "phys_state");
  std::string cause = "check its cable and its switch port";
  std::string fix = port.infiniband ? fmt::format("ibstat {} {}  # until it shows LinkUp",
                                                  port.device, port.number)
                                    : "sudo ip link set " + first_interface(port) + " up";
  if (port.infiniband && physical == "LinkUp") {
    cause = "no subnet manager has set it up";
    fix = start_subnet_manager;
  }
  report.add(verdict, port.name, fmt::format("{} ({}); {}", port.state, physical, cause), fix);
}

void check_live_link(const Machine& machine, const Port& port, Report& report) {
  std::string kind = port.infiniband ? "InfiniBand" : "Ethernet";
  const bool routable = port.gid_types.contains("RoCE v2");
  const bool first_version = !port.infiniband && port.gid_types.contains("IB/RoCE v1");
  if (routable) kind = first_version ? "RoCE v1 and v2" : "RoCE v2";
  if (first_version && !routable) kind = "RoCE v1";
  const auto mtu = machine.mtus.find(port.name);
  const bool has_mtu = mtu != machine.mtus.end();
  report.ok(port.name,
            fmt::format("ACTIVE, {}, {}, MTU {}", kind, os::read_line(port.folder / "rate"),
                        has_mtu ? std::to_string(mtu->second) : "unknown"));

  if (has_mtu && mtu->second < largest_mtu && !port.infiniband) {
    report.warning(port.name, fmt::format("an RDMA MTU of {} would be faster", largest_mtu),
                   fmt::format("sudo ip link set {} mtu 4200  # on the switch and its hosts too",
                               first_interface(port)));
  }
  const std::string mode = fmt::format("sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode",
                                       port.device, port.number);
  if (routable && os::read_line(machine.root / mode) == "IB/RoCE v1") {
    report.warning(port.name, "rdma_cm connects with RoCE v1, which no router carries",
                   "echo 'RoCE v2' | sudo tee /" + mode);
  }
}

const std::vector<config::Subnet>& addresses_of(const Machine& machine,
                                                const std::string& interface) {
  static const std::vector<config::Subnet> none;
  const auto found = machine.addresses.find(interface);
  return found != machine.addresses.end() ? found->second : none;
}

void check_addresses(const Machine& machine, const Port& port, Report& report) {
  std::vector<std::string> listed;
  for (const std::string& interface : port.interfaces) {
    for (const config::Subnet& subnet : addresses_of(machine, interface)) {
      if (is_link_local(subnet.address)) continue;
      listed.push_back(config::format_subnet(subnet) + " on " + interface);
    }
  }
  if (port.infiniband) report.ok(port.name, "gid:" + os::read_line(port.folder / "gids/0"));
  if (!listed.empty()) {
    report.ok(port.name, list_briefly(listed));
  } else if (port.infiniband && port.interfaces.empty()) {
    report.warning(port.name, "has no IPoIB interface, so no IP address reaches it",
                   "sudo modprobe ib_ipoib");
  } else {
    report.warning(
        port.name, port.infiniband ? "has no IPoIB address" : "has no IP address",
        fmt::format("sudo ip address add ADDRESS/LENGTH dev {0} && sudo ip link set {0} up",
                    first_interface(port)));
  }
}

/// Whether the interface answers ARP for other interfaces' addresses. Linux applies the larger of
/// the interface's own setting and the one under `all`.
bool answers_for_others(const Machine& machine, const std::string& interface) {
  const auto folder = machine.root / "proc/sys/net/ipv4/conf";
  const auto setting = [&](const char* name) {
    return std::max(os::read_number(folder / "all" / name).value_or(0),
                    os::read_number(folder / interface / name).value_or(0));
  };
  const std::uint64_t ignore = setting("arp_ignore");
  return ignore != 1 && ignore != 2 && ignore != 8 && setting("arp_filter") == 0;
}

void check_arp(const Machine& machine, const std::vector<Port>& ports, Report& report) {
  const auto is_ipv4 = [](const config::Subnet& net) { return net.address.family() == AF_INET; };
  std::set<std::string> addressed_ports;
  std::set<std::string> unfiltered;
  for (const Port& port : ports) {
    for (const std::string& interface : port.interfaces) {
      if (std::ranges::none_of(addresses_of(machine, interface), is_ipv4)) continue;
      addressed_ports.insert(port.name);
      if (answers_for_others(machine, interface)) unfiltered.insert(interface);
    }
  }
  if (addressed_ports.size() < 2) return;
  if (unfiltered.empty()) {
    report.ok("ARP", "each port answers only for its own addresses");
    return;
  }
  report.warning("ARP",
                 fmt::format("{} will answer for another port's address, so clients reach the "
                             "wrong port if the two share a network",
                             fmt::join(unfiltered, " and ")),
                 "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2");
}

std::vector<Port> read_ports(const Machine& machine) {
  std::vector<Port> ports;
  const auto devices = machine.root / "sys/class/infiniband";
  for (const std::string& device : os::names_in(devices)) {
    for (const std::string& number : os::names_in(devices / device / "ports")) {
      ports.push_back(read_port(machine, device, number));
    }
  }
  return ports;
}

}  // namespace

std::set<std::string> rdma_interfaces(const Machine& machine) {
  std::set<std::string> interfaces;
  for (Port& port : read_ports(machine)) interfaces.merge(port.interfaces);
  return interfaces;
}

void check_ports(const Machine& machine, Report& report) {
  const std::vector<Port> ports = read_ports(machine);
  // A port that is down is only a warning if another is active, because spare ports often have no
  // cable.
  const bool any_active = std::ranges::count(ports, "ACTIVE", &Port::state) > 0;
  for (const Port& port : ports) {
    if (port.state == "ACTIVE") {
      check_live_link(machine, port, report);
      check_addresses(machine, port, report);
    } else {
      check_dead_link(port, any_active ? Verdict::warning : Verdict::problem, report);
    }
  }
  check_arp(machine, ports, report);
}

void check_subnet_managers(Report& report) {
  for (const cm::InfinibandPort& port : cm::infiniband_ports()) {
    if (port.state != IBV_PORT_ACTIVE) continue;
    const std::optional<bool> answers = cm::subnet_manager_answers(port);
    if (answers && *answers) {
      report.ok(port.name, "its subnet manager answers");
    } else if (answers) {
      report.problem(port.name, "no subnet manager answers, so no new connection can be made",
                     start_subnet_manager);
    }
  }
}

}  // namespace ibrelay::doctor
