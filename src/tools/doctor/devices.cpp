#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/os/sysfs.hpp"
#include "control/ports/device_limits.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {
namespace {

/// Checks a device's node in /dev. Returns whether this user can open it.
bool check_node(const Machine& machine, const std::string& subject, const std::string& node,
                std::string_view module, Report& report) {
  const std::string path = "/dev/infiniband/" + node;
  if (node.empty() || !path_exists(machine.root / path.substr(1))) {
    report.problem(
        subject, "has no node in /dev/infiniband",
        fmt::format("sudo modprobe {}  # a container needs /dev/infiniband passed in", module));
    return false;
  }
  if (std::ranges::count(machine.forbidden_nodes, node) > 0) {
    report.problem(subject, "this user may not open " + path, "sudo chmod a+rw " + path);
    return false;
  }
  return true;
}

std::string verbs_node_of(const Machine& machine, const std::string& device) {
  const auto folder = machine.root / "sys/class/infiniband_verbs";
  for (const std::string& node : os::names_in(folder)) {
    if (os::read_line(folder / node / "ibdev") == device) return node;
  }
  return {};
}

void check_pcie(const std::filesystem::path& slot, const std::string& device, Report& report) {
  // A virtual function or a software device has no link of its own.
  const auto width = os::read_number(slot / "current_link_width").value_or(0);
  if (width == 0 || width > 32) return;
  const auto best_width = os::read_number(slot / "max_link_width").value_or(width);
  const auto speed_in = [&](const char* file) {
    return std::strtod(os::read_line(slot / file).c_str(), nullptr);
  };
  const double speed = speed_in("current_link_speed");
  const double best_speed = speed_in("max_link_speed");

  const std::string link = fmt::format("PCIe x{} at {} GT/s", width, speed);
  if (width >= best_width && speed >= best_speed) {
    report.ok(device, link);
    return;
  }
  std::error_code not_a_link;
  report.warning(
      device, fmt::format("{}, but the card can do x{} at {} GT/s", link, best_width, best_speed),
      fmt::format("sudo lspci -vv -s {} | grep Lnk  # then move it to a faster slot",
                  std::filesystem::canonical(slot, not_a_link).filename().string()));
}

void check_device(const Machine& machine, const std::string& device, Report& report) {
  const auto slot = machine.root / "sys/class/infiniband" / device / "device";
  // Node type 4 is an iWARP RNIC, which is not supported. It is only a warning here, because an
  // unused one is harmless, and check_routes() reports a route that needs it.
  if (os::read_line(slot.parent_path() / "node_type").starts_with("4:")) {
    report.warning(device, control::iwarp_refusal(device),
                   "rdma link  # and give routes the addresses of other devices");
  } else if (check_node(machine, device, verbs_node_of(machine, device), "ib_uverbs", report)) {
    if (std::ranges::count(machine.verbs_devices, device) == 0) {
      report.problem(device, "libibverbs has no driver for it",
                     "sudo apt install ibverbs-providers");
    } else if (const auto node = os::read_number(slot / "numa_node")) {
      report.ok(device, fmt::format("usable; on NUMA node {}, with CPUs {}", *node,
                                    os::read_line(slot / "local_cpulist")));
    } else {
      report.ok(device, "usable; on no particular NUMA node");
    }
  }
  check_pcie(slot, device, report);
}

}  // namespace

void check_devices(const Machine& machine, Report& report) {
  const auto devices = os::names_in(machine.root / "sys/class/infiniband");
  if (devices.empty()) {
    report.problem("devices", "this machine has no RDMA device",
                   "sudo modprobe mlx5_ib  # or your card's driver; with no card: "
                   "sudo rdma link add rxe0 type rxe netdev INTERFACE");
  }
  for (const std::string& device : devices) check_device(machine, device, report);
  if (check_node(machine, "rdma_cm", "rdma_cm", "rdma_ucm", report)) report.ok("rdma_cm", "usable");
}

}  // namespace ibrelay::doctor
