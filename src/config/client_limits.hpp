#pragma once

#include <span>

#include "config/key.hpp"

// Limits for single clients, as the key `client_limits` and the command `ibrelay limit` give them.
namespace ibrelay::config {

/// The most limits in one list, which is searched for each new connection.
inline constexpr std::size_t max_client_limits = 1024;

Key<Route> client_limits_key();
const Keys<ClientLimit>& client_limit_keys();

// The values of a ClientLimit's two rates. "off" is read as ClientLimit::off.
Syntax<std::uint64_t> client_bandwidth_syntax();
Syntax<std::uint64_t> client_rate_syntax();
/// Parses the NQN of a ClientSelector. Throws BadValue.
std::string parse_host_nqn(std::string_view text);
/// Returns the NQN or the subnet.
std::string format_selector(const ClientSelector& clients);

/// Why the route cannot limit these clients, or an empty string if it can.
std::string why_not_limitable(const ClientSelector& clients, const Route& route);

/// Whether this is one of the clients. `host` is empty unless the client has given an NQN.
bool selects(const ClientSelector& clients, const Address& address, std::string_view host);
bool contains(const ClientSelector& outer, const ClientSelector& inner);
/// An NQN is narrower than any subnet.
bool is_narrower(const ClientSelector& one, const ClientSelector& other);

/// Of the limits that select this client and have this rate, returns the narrowest, or null.
const ClientLimit* find_limit(std::span<const ClientLimit> limits,
                              ClientLimit::Rate ClientLimit::*rate, const Address& address,
                              std::string_view host);
/// Adds a limit, or sets its rates in the one that has the same clients. Throws
/// std::invalid_argument if the list is full.
void set_limit(std::vector<ClientLimit>& limits, const ClientLimit& limit);
/// Removes the limits whose clients are all among these, and returns whether there were any.
bool clear_limits(std::vector<ClientLimit>& limits, const ClientSelector& clients);

}  // namespace ibrelay::config
