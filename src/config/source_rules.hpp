#pragma once

#include <span>

#include "config/key.hpp"

// A route's `source`: the address under which its servers see each client.
namespace ibrelay::config {

/// Reads one address for all clients, or a list of rules with at most one such address.
void read_sources(const Node& node, Route& route, Problems& problems);
/// Prints only the rules. The address for all other clients is copied to each backend, and printed
/// there.
Node show_source_rules(const Route& route);

/// The address that the most specific rule gives this client. Absent if no rule is for it.
std::optional<Address> mapped_source(const Route& route, const Address& client);

/// Whether the rule gives each of its clients an address of its own.
bool is_one_to_one(const SourceRule& rule);
/// The one client that is given this source address. Absent if none is, or several may be.
std::optional<Address> client_behind(const Route& route, const Address& source);

/// Whether no other client of the route has this client's source address.
bool has_own_source(const Route& route, const Address& client);
/// Whether each address in `allow` is either denied or covered by a source rule.
bool has_rule_for_every_client(const Route& route);

/// The addresses of a rule that are not among `own`, in order.
std::vector<Address> missing_addresses(const SourceRule& rule, std::span<const Address> own);
/// Formats the first few addresses, and says how many more there are.
std::string list_briefly(std::span<const Address> addresses);

}  // namespace ibrelay::config
