#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>

#include <string>
#include "ibrelay/address.hpp"

// How programs name each other's ports across a tunnel.
//
// Between two RoCE fabrics a port's name is its GID, which is its IP address. InfiniBand subnets
// reuse each other's LIDs, so if either fabric is InfiniBand, programs are shown one virtual
// subnet in which each fabric has half of the LIDs, and a port's name is its LID there.
namespace ibrelay::wire {

/// An IPv6 address, or an IPv4 address mapped into one.
using Ip = std::array<std::uint8_t, 16>;
using PortName = std::array<std::uint8_t, 16>;

struct QpName {
  PortName port{};
  std::uint32_t number = 0;

  auto operator<=>(const QpName&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Subnet {
  /// `prefix_length` counts the bits of the address's own family.
  static Subnet of(const Address& address, unsigned prefix_length);
  [[nodiscard]] bool contains(const Ip& ip) const;
  /// "192.0.2.0/24".
  [[nodiscard]] std::string to_string() const;
  bool operator==(const Subnet&) const = default;

  Ip address{};
  std::uint32_t prefix_bits = 0;
};

Ip ip_of(const Address& address);
Address address_of(const Ip& ip, std::uint16_t port);
bool share_prefix(const Ip& one, const Ip& other, unsigned bits);

inline constexpr std::uint16_t lids_per_fabric = 0x6000;
/// On RoCE a virtual LID encodes the last 14 bits of an IP address, so all hosts of that fabric
/// must share a prefix of this length.
inline constexpr unsigned lid_prefix_bits = 128 - 14;

/// The LID, counted from 1 within its fabric, that stands for the RoCE port with this address.
std::uint16_t lid_for(const Ip& address);
/// The inverse of lid_for(). `neighbour` is any address on the same fabric, and gives the prefix.
Ip address_for(std::uint16_t lid, const Ip& neighbour);

/// Virtual LIDs count down from the top of each fabric's half. Subnet managers count up from 1, so
/// the real LID of a peer that does not run under the library is seldom taken for a virtual one.
constexpr std::uint16_t virtual_lid(unsigned fabric, std::uint16_t lid) {
  return static_cast<std::uint16_t>((2 - fabric) * lids_per_fabric - lid);
}
/// The inverse of virtual_lid().
constexpr std::uint16_t real_lid(std::uint16_t lid) {
  return static_cast<std::uint16_t>(lids_per_fabric - lid % lids_per_fabric);
}
/// The fabric that a virtual LID belongs to. Absent for zero and for a multicast LID.
constexpr std::optional<unsigned> fabric_of(std::uint16_t lid) {
  if (lid == 0 || lid >= 2 * lids_per_fabric) return std::nullopt;
  return 1 - lid / lids_per_fabric;
}
/// Only a subnet of more than 16,384 ports has virtual LIDs this low.
constexpr bool may_be_real(std::uint16_t lid) { return lid < virtual_lid(1, 0x4000); }

/// Returns 0 for the fabric on which a relay has its lower address, and 1 for the other, so that
/// two relays agree whatever the order of `between`.
std::uint8_t fabric_number(const Address& own_end, const Address& other_end);

PortName name_for(std::uint16_t lid);
std::uint16_t lid_in(const PortName& name);

}  // namespace ibrelay::wire
