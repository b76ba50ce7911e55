#pragma once

#include <infiniband/verbs.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The machines of a model fabric. Tests may read all of it; changes that anyone must hear of go
// through Fabric.
namespace ibrelay::model {

/// Every address is held as RoCE holds it: IPv4 is mapped into IPv6.
using Gid = std::array<std::uint8_t, 16>;

Gid parse_gid(std::string_view address);
Gid to_gid(const ibv_gid& gid);
ibv_gid to_ibv_gid(const Gid& gid);
bool is_ipv4(const Gid& gid);
bool is_multicast(const Gid& gid);
/// A /16 of IPv4 or a /64 of IPv6.
bool in_same_subnet(const Gid& one, const Gid& other);

struct Endpoint {
  int family = AF_UNSPEC;
  Gid gid{};
  std::uint16_t port = 0;
  /// For AF_IB.
  std::uint16_t partition = 0;

  static Endpoint from(const sockaddr* address);
  void store(sockaddr_storage& address, int port_space) const;
  [[nodiscard]] bool is_wildcard() const;
};

struct Context;
struct Device;
struct Host;

struct Port {
  Device* device = nullptr;
  std::uint8_t number = 1;
  /// Entry 0 is the port's own GID, in fe80::/64, which only AF_IB can name.
  std::vector<std::optional<Gid>> gids;
  std::vector<std::uint16_t> partitions{0xffff};
  bool active = true;
  /// It passes no packet, and nobody is told.
  bool cut = false;

  [[nodiscard]] std::optional<std::uint8_t> index_of(const Gid& gid) const;
  [[nodiscard]] bool carries_traffic() const;
};

struct DeviceSpec {
  std::string name;
  std::uint8_t ports = 1;
  ibv_mtu mtu = IBV_MTU_4096;
  int max_cqe = 32767;
  int max_qp_wr = 16384;
  std::uint8_t max_rd_atomic = 16;
  bool xrc = true;
  bool af_ib = true;
  /// It honours IBV_QP_CREATE_BLOCK_SELF_MCAST_LB instead of refusing it.
  bool blocks_own_multicast = true;
};

struct Device : ibv_device {
  Host* host = nullptr;
  DeviceSpec spec;
  std::deque<Port> ports;
  bool present = true;
  /// The kernel's number for it, which is new each time it returns.
  int index = 0;
  /// Includes the one that librdmacm keeps. Removing a real device waits until this is zero.
  int open_contexts = 0;
  Context* cm_context = nullptr;

  [[nodiscard]] Port& port(std::size_t number = 1) { return ports.at(number - 1); }
};

struct Host {
  std::vector<Device*> devices;
  /// Sees each call that can fail, and each request of a post; returning true fails it. `qp` is
  /// null unless the call names one.
  std::function<bool(std::string_view call, const ibv_qp* qp)> intercept;
  std::uint64_t memlock_limit = UINT64_MAX;
  std::uint64_t registered_bytes = 0;
  std::uint64_t peak_registered_bytes = 0;
  std::uint16_t last_ephemeral_port = 32768;
};

}  // namespace ibrelay::model
