#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "tools/doctor/machine.hpp"

namespace ibrelay::doctor {

enum class Facing : std::uint8_t { clients, servers };

/// Finds the network interface on which an address belongs, so that a fix can name it. An RDMA
/// route can use only the interfaces of RDMA ports.
class Interfaces {
 public:
  struct Link {
    std::string interface;
    config::Subnet subnet;
  };

  explicit Interfaces(const Machine& machine);

  /// Whether this is an IP address that no interface has.
  [[nodiscard]] bool lacks(const Address& address) const;
  /// The narrowest subnet that contains the address, among the route's interfaces.
  [[nodiscard]] std::optional<Link> link_to(const Address& address,
                                            const config::Route& route) const;
  /// The interface that most likely faces that side of the route. Empty if there is no RDMA
  /// interface.
  [[nodiscard]] std::string likeliest(Facing side, const config::Route& route) const;
  /// The command that gives this machine an address for that side of the route.
  [[nodiscard]] std::string command_to_add(const Address& address, Facing side,
                                           const config::Route& route) const;

 private:
  std::set<std::string> rdma_;
  std::set<Address> held_;
  std::vector<Link> links_;
};

/// The fix where there is no interface to name.
inline constexpr const char* find_an_interface =
    "rdma link  # and give a port an interface; InfiniBand needs the module ib_ipoib";

}  // namespace ibrelay::doctor
