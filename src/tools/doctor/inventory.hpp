#pragma once

#include <string>
#include <vector>

#include "tools/doctor/machine.hpp"

// Describes this machine's hardware and software, for the report of `ibrelay bench selftest`.
namespace ibrelay::doctor {

/// A line with the versions of ibrelay, the kernel and libibverbs, and one for the CPUs.
std::string describe_software(const Machine& machine);
/// A line with the device's model, driver, firmware and link.
std::string describe_device(const Machine& machine, const std::string& device);

/// An IP address of each active RDMA port that has one.
std::vector<Address> one_address_for_each_port(const Machine& machine);
/// The device that has this address. Throws std::runtime_error if none has.
std::string device_at(const Address& address);

}  // namespace ibrelay::doctor
