#pragma once

#include <array>
#include <string>
#include <vector>

#include "ibrelay/address.hpp"
#include "kinds/tunnel/wire/keys.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::host {

inline constexpr const char* relay_variable = "IBRELAY_RELAY";
inline constexpr const char* key_file_variable = "IBRELAY_KEY_FILE";
inline constexpr const char* all_ports_variable = "IBRELAY_ALL_PORTS";
/// `ibrelay exec` passes the relays of hosts.yaml in this, so that a container needs no such file.
inline constexpr const char* tunnels_variable = "IBRELAY_TUNNELS";
/// The id of the process that `ibrelay exec --verbose` became.
inline constexpr const char* verbose_variable = "IBRELAY_VERBOSE";

/// One relay's tunnel, as hosts.yaml describes it. With this, a host can choose its end, and can
/// show its port to a program while the relay is down.
struct Tunnel {
  struct Fabric {
    bool operator==(const Fabric&) const = default;

    /// The relay's address there.
    Address relay;
    bool is_infiniband = false;
    ibv_mtu mtu = IBV_MTU_4096;
    std::vector<wire::Subnet> subnets;
  };

  /// What the relay would tell a host on `fabrics[near]`.
  [[nodiscard]] wire::TunnelInfo info_for(std::size_t near) const;
  bool operator==(const Tunnel&) const = default;

  std::array<Fabric, 2> fabrics;
};

/// The value of `tunnels_variable`.
std::string encode(const std::vector<Tunnel>& tunnels);

/// What status calls a process.
struct ProcessName {
  static ProcessName of_this_process();

  /// The scheduler's id for the job, if there is one.
  std::string job;
  std::string host;
  std::string program;
  std::uint32_t pid = 0;
};

/// A process's configuration of the tunnel.
struct Settings {
  static constexpr std::size_t max_relays = 16;
  static constexpr std::size_t max_tunnels = 64;

  /// `relays` is a comma-separated list of HOST or HOST:PORT, in which names are resolved. If it is
  /// empty, the encoded `tunnels` are used. Throws std::runtime_error.
  static Settings read(std::string_view relays, std::string_view tunnels,
                       const std::string& key_file);

  /// One of `relays` and `tunnels` is empty.
  std::vector<Address> relays;
  wire::Key key;
  std::vector<Tunnel> tunnels;
  /// RoCE ports that have no relay are shown as they are, and not as down.
  bool shows_all_ports = false;
  /// The links keep count of what has crossed.
  bool is_verbose = false;
  ProcessName name = ProcessName::of_this_process();
};

}  // namespace ibrelay::host
