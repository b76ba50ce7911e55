#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/os/host.hpp"
#include "config/config.hpp"

namespace ibrelay::doctor {

/// What the checks read: the files under `root`, and what only system calls can tell.
struct Machine {
  /// The folder that holds sys, proc and dev.
  std::filesystem::path root = "/";
  os::Host host;
  /// The IP addresses of each network interface.
  std::map<std::string, std::vector<config::Subnet>> addresses;
  /// The devices that libibverbs has a driver for.
  std::vector<std::string> verbs_devices;
  /// The active RDMA MTU in bytes, by "device:port".
  std::map<std::string, unsigned> mtus;
  /// For each ConnectX, why it failed the self-test of the direct data path; empty if it passed.
  std::map<std::string, std::string> self_tests;
  /// The files in dev/infiniband that this user cannot read and write.
  std::vector<std::string> forbidden_nodes;

  static Machine probe();
};

/// A link-local address is assigned automatically, so it does not show that a port is configured.
inline bool is_link_local(const Address& address) { return address.host().starts_with("fe80:"); }

/// Whether the file exists. A path that cannot be examined counts as missing.
bool path_exists(const std::filesystem::path& path);

}  // namespace ibrelay::doctor
