#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/clock.hpp"
#include "ibrelay/address.hpp"
#include "rdma/queues/queues.hpp"

namespace ibrelay::soak {

using queues::DataPath;

enum class Route : std::uint8_t { messages, tunnel };
enum class End : std::uint8_t { client, server };

constexpr std::string_view name_of(Route route) {
  return route == Route::messages ? "messages" : "tunnel";
}
constexpr std::string_view name_of(End end) { return end == End::client ? "client" : "server"; }

/// How many connections of each route stay open through the events.
constexpr std::size_t lasting_connections = 2;
/// The depth of the peers' queues.
constexpr std::uint32_t peer_window = 32;
/// The `window` of the messages route, which is also the most that a killed engine may lose.
constexpr std::uint32_t relay_window = 64;

constexpr std::uint64_t largest_size_on(Route route) {
  return route == Route::messages ? 64 << 10 : 128 << 10;
}

struct Settings {
  /// The addresses of the messages route. The tunnel takes the two ports after them.
  Address relay;
  Address server;
  os::Duration duration{};
  /// The longest wait for anything that is expected.
  os::Duration timeout{};
  std::uint64_t seed = 0;
  /// Whether the relay's workers sleep as soon as they are idle.
  bool sleep = false;
  /// The devices that can use the direct data path.
  std::set<std::string> direct_devices;
  /// Why the tunnel cannot run between these addresses. Empty if it can.
  std::string no_tunnel_reason;
  bool atomics = true;

  [[nodiscard]] std::vector<Route> routes() const {
    if (!no_tunnel_reason.empty()) return {Route::messages};
    return {Route::messages, Route::tunnel};
  }
  [[nodiscard]] std::vector<DataPath> data_paths() const {
    if (direct_devices.empty()) return {DataPath::verbs};
    return {DataPath::verbs, DataPath::mlx5};
  }
  [[nodiscard]] Address listen_address(Route route) const { return shifted(relay, route); }
  [[nodiscard]] Address server_address(Route route) const { return shifted(server, route); }

 private:
  static Address shifted(const Address& address, Route route) {
    return route == Route::messages
               ? address
               : address.with_port(static_cast<std::uint16_t>(address.port() + 2));
  }
};

}  // namespace ibrelay::soak
