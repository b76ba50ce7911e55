#include "tools/doctor/inventory.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <fstream>
#include <optional>

#include "base/os/sysfs.hpp"
#include "control/ports/devices.hpp"
#include "ibrelay/cm.hpp"

namespace ibrelay::doctor {
namespace {

std::string target_name_of(const std::filesystem::path& link) {
  std::error_code absent;
  return std::filesystem::canonical(link, absent).filename();
}

std::string or_else(std::string text, std::string_view otherwise) {
  return text.empty() ? std::string(otherwise) : std::move(text);
}

std::string cpu_model(const Machine& machine) {
  std::ifstream file(machine.root / "proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 1);
  }
  return " CPU";
}

std::optional<control::PortName> active_port_at(const Address& address) try {
  const EventChannel channel;
  const CmId id(channel, RDMA_PS_TCP);
  id.bind(address.with_port(0));
  ibv_port_attr port{};
  if (id->verbs == nullptr || ibv_query_port(id->verbs, id->port_num, &port) != 0 ||
      port.state != IBV_PORT_ACTIVE) {
    return std::nullopt;
  }
  return control::PortName{ibv_get_device_name(id->verbs->device), id->port_num};
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::string describe_software(const Machine& machine) {
  utsname kernel{};
  uname(&kernel);
  // The library's file has rdma-core's version in its name.
  Dl_info verbs{.dli_fname = ""};
  dladdr(dlsym(RTLD_DEFAULT, "ibv_wc_status_str"), &verbs);
  return fmt::format("ibrelay {}, Linux {} on {}, {}\n{} x{}\n", IBRELAY_VERSION, kernel.release,
                     kernel.machine, target_name_of(verbs.dli_fname), machine.host.cpus.size(),
                     cpu_model(machine));
}

std::string describe_device(const Machine& machine, const std::string& device) {
  const ibv_device_attr limits = Context(device).query_device();
  const auto folder = machine.root / "sys/class/infiniband" / device;
  const std::string driver = target_name_of(folder / "device/driver");
  std::string line = fmt::format(
      "{}: vendor {:#x}, part {}, firmware {}, driver {} ({})", device, limits.vendor_id,
      limits.vendor_part_id, or_else(limits.fw_ver, "unknown"), or_else(driver, "in software"),
      or_else(os::read_line(machine.root / "sys/module" / driver / "version"), "the kernel's own"));
  for (const std::string& port : os::names_in(folder / "ports")) {
    line += fmt::format("; port {}: {}, {}", port,
                        os::read_line(folder / "ports" / port / "link_layer"),
                        os::read_line(folder / "ports" / port / "rate"));
  }
  return line + '\n';
}

std::vector<Address> one_address_for_each_port(const Machine& machine) {
  std::map<control::PortName, Address> found;
  for (const auto& [interface, subnets] : machine.addresses) {
    for (const config::Subnet& subnet : subnets) {
      if (subnet.address.host().starts_with("fe80:")) continue;
      if (const auto port = active_port_at(subnet.address)) found.emplace(*port, subnet.address);
    }
  }
  std::vector<Address> addresses;
  addresses.reserve(found.size());
  for (const auto& [port, address] : found) addresses.push_back(address);
  return addresses;
}

std::string device_at(const Address& address) {
  if (const auto port = active_port_at(address)) return port->device;
  throw std::runtime_error(fmt::format(
      "{} is not an address of an active RDMA port of this host; ibrelay doctor lists them",
      address.host()));
}

}  // namespace ibrelay::doctor
