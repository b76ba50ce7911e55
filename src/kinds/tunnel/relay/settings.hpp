#pragma once

#include "cm/messages.hpp"
#include "config/config.hpp"
#include "kinds/tunnel/wire/keys.hpp"
#include "kinds/tunnel/wire/names.hpp"
#include "worker/common/side.hpp"

// In a tunnel, "client" is the fabric of the first address of `between`, and "server" the other.
namespace ibrelay::kinds::tunnel {

struct KeyFile {
  std::string path;
  wire::Key key;

  bool operator==(const KeyFile&) const = default;
};

struct Settings {
  /// The second address of `between`. The first is the route's `listen`.
  config::Endpoint second_listen;
  /// There is one key for each job.
  std::vector<KeyFile> keys;
  std::uint32_t staging_size = 512U << 10;
  std::uint32_t max_message_size = 64U << 20;
  std::uint32_t datagram_window = 32;

  bool operator==(const Settings&) const = default;
};

inline const Settings& settings_of(const config::Route& route) {
  return route.kind_settings.as<Settings>();
}

/// The relay's own address on one fabric.
Address address_on(worker::Side side, const config::Route& route);
worker::Side side_of(const cm::ListenPoint& point, const config::Route& route);
/// The fabric whose relay address shares more of the subnet's prefix. Absent if neither does.
std::optional<worker::Side> fabric_of(const config::Subnet& subnet, const config::Route& route);
/// The subnets of `allow` on one fabric.
std::vector<wire::Subnet> subnets_on(worker::Side side, const config::Route& route);
/// Whether `allow` and `deny` admit this host on this fabric.
bool is_allowed_on(worker::Side side, const Address& host, const config::Route& route);

}  // namespace ibrelay::kinds::tunnel
