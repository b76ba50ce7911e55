#pragma once

#include <initializer_list>

#include "config/key.hpp"

// Keys that several kinds of route take, for each kind to put in its presets.
namespace ibrelay::config {

Key<Route> window_key();
/// For kinds with clients: how a backend is chosen, and who may connect.
Keys<Route> client_keys();
/// The timers of a reliable connection.
Keys<Route> reliable_keys();
/// For kinds whose tasks ask the pacer: limits on traffic, and the weight.
Keys<Route> share_keys();
Keys<Route> capture_keys();
Keys<Route> joined(std::initializer_list<Keys<Route>> parts);

inline constexpr std::string_view source_form = "an address of this machine with no port, or auto";
/// Reads a source address. "auto" gives no value.
std::optional<Endpoint> read_source_address(const Node& node);

}  // namespace ibrelay::config
