#pragma once

#include <climits>
#include <initializer_list>

#include "config/route_kind.hpp"

// Keys that several kinds of route take, for each kind to put in its presets.
namespace ibrelay::config {

Key<Route> window_key();
/// The keys of a kind that has clients. They say how a backend is chosen, and who may connect.
Keys<Route> client_keys();
/// The timers of a reliable connection.
Keys<Route> reliable_keys();
/// The keys of a kind whose tasks obey rate limits.
Keys<Route> share_keys();
// The values of a limit on bytes a second, and of one on messages a second.
Syntax<std::uint64_t> bandwidth_syntax();
Syntax<std::uint64_t> rate_syntax();
Keys<Route> joined(std::initializer_list<Keys<Route>> parts);

/// The keys of a kind whose Settings have a CaptureFile named `capture`.
template <typename Settings>
Keys<Route> capture_keys() {
  const auto place = [](auto member) {
    return [member](auto& route) -> auto& {
      return route.kind_settings.template as<Settings>().capture.*member;
    };
  };
  return {field<Route>("capture", place(&CaptureFile::path), path_or("off", PATH_MAX - 1),
                       "A pcap file to which the route writes every datagram. Each route needs a "
                       "file of its own"),
          field<Route>("capture_size", place(&CaptureFile::size), size_between(8192, 1ULL << 40),
                       "The size at which the capture file stops growing")};
}

inline constexpr std::string_view source_form = "an address of this machine with no port, or auto";
/// Reads a source address. "auto" gives no value.
std::optional<Endpoint> read_source_address(const Node& node);

inline constexpr std::string_view callbacks_form = "the address that clients dial";
/// Reads `callbacks_from`, which both an `nfs` route and a `tcp` or `udp` route may have.
Endpoint read_callbacks_from(const Node& node);

}  // namespace ibrelay::config
