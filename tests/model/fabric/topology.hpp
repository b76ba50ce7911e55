#pragma once

#include <infiniband/verbs.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/card.hpp"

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
  /// The port passes no packet, and raises no event to say so.
  bool cut = false;
  /// Not zero on InfiniBand, where a packet goes to the port of its LID in the sender's subnet.
  unsigned subnet = 0;
  std::uint16_t lid = 0;

  [[nodiscard]] bool is_infiniband() const { return subnet != 0; }
  [[nodiscard]] std::optional<std::uint8_t> index_of(const Gid& gid) const;
  [[nodiscard]] bool carries_traffic() const;
};

struct DeviceSpec {
  std::string name;
  Card card = default_card();
  std::uint8_t ports = 1;
  ibv_mtu mtu = IBV_MTU_4096;
  int max_cqe = card.max_cqe;
  std::uint8_t max_rd_atomic = card.max_rd_atomic;
  bool xrc = card.xrc;
  bool af_ib = true;
  /// The device honours IBV_QP_CREATE_BLOCK_SELF_MCAST_LB instead of refusing it.
  bool blocks_own_multicast = card.blocks_own_multicast;
  /// The device says that its transport is iWARP. Nothing else about iWARP is modelled.
  bool iwarp = false;
  /// What its ports say of their rate: four lanes of 25 Gb/s. Nothing is slowed to match.
  std::uint8_t active_width = 2;
  std::uint8_t active_speed = 32;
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
  /// Runs just before rdma_get_cm_event hands out an event.
  std::function<void()> before_cm_event;
  /// Stands in for the kernel's netlink message when one of the host's addresses is removed.
  std::function<void(const Gid& address)> on_address_removed;
  /// The next device list lacks this device, as Linux's does if another is removed meanwhile.
  const Device* skipped_by_next_list = nullptr;
  /// The address that its connect requests give as their source, which no kernel checks.
  std::optional<Gid> claimed_address;
  /// How many of the next connect requests to this host are rejected as stale (reason 10).
  int stale_rejections = 0;
  /// How long rdma_resolve_route blocks its caller, as it does while ibacm asks the fabric.
  std::chrono::nanoseconds route_lookup_time{};
  /// A new QP or region gets the number or keys that were freed last, as a real driver's may.
  bool reuses_numbers = true;
  std::vector<std::uint32_t> free_qp_numbers;
  std::vector<std::uint32_t> free_keys;
  std::uint64_t memlock_limit = UINT64_MAX;
  std::uint64_t registered_bytes = 0;
  std::uint64_t peak_registered_bytes = 0;
  std::uint16_t last_ephemeral_port = 32768;
};

}  // namespace ibrelay::model
