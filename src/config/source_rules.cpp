#include "config/source_rules.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "config/addresses.hpp"
#include "config/shared_keys.hpp"
#include "config/subnets.hpp"

namespace ibrelay::config {
namespace {

constexpr std::size_t max_source_rules = 4096;
constexpr unsigned widest_range_bits = 16;

unsigned host_bits_of(const Subnet& subnet) {
  return static_cast<unsigned>(subnet.address.host_bytes().size()) * 8 - subnet.prefix_length;
}

std::uint32_t last_16_bits_of(const Address& address) {
  const auto bytes = address.host_bytes().last(2);
  return std::uint32_t{bytes[0]} << 8 | bytes[1];
}

Address member_of(const Subnet& range, std::uint32_t index) {
  Address address = range.address;
  // The cast is safe, because `address` is a copy that is not const.
  auto* const last = const_cast<std::uint8_t*>(&address.host_bytes().back());
  last[0] |= static_cast<std::uint8_t>(index);
  last[-1] |= static_cast<std::uint8_t>(index >> 8);
  return address;
}

Key<SourceRule> subnet_key(std::string_view name, Subnet SourceRule::*member, std::string_view form,
                           std::string_view help) {
  return {{.name = name, .help = help, .expected = std::string(form), .required = true},
          [=](const Node& node, SourceRule& rule, Problems& /*problems*/) {
            rule.*member = parse_subnet(text_of(node, form));
          },
          [=](const SourceRule& rule) {
            const Subnet& subnet = rule.*member;
            return Node::scalar(host_bits_of(subnet) == 0 ? subnet.address.host()
                                                          : format_subnet(subnet));
          }};
}

void read_source_rule(const Node& node, Route& route, Problems& problems) {
  SourceRule rule{.origin = node.origin};
  if (!read_map(node, source_rule_keys(), rule, problems)) return;
  const unsigned range_bits = host_bits_of(rule.addresses);
  if (range_bits != 0 && range_bits != host_bits_of(rule.clients)) {
    throw BadValue(
        fmt::format("{} and {} differ in size; give one address for all those clients, or a range "
                    "with one for each",
                    format_subnet(rule.clients), format_subnet(rule.addresses)));
  }
  if (range_bits > widest_range_bits) {
    throw BadValue(fmt::format("{} has over 65,536 addresses; give a smaller range",
                               format_subnet(rule.addresses)));
  }
  if (std::ranges::count(route.source_rules, rule.clients, &SourceRule::clients) != 0) {
    throw BadValue(fmt::format("{} already has a rule; keep one", format_subnet(rule.clients)));
  }
  route.source_rules.push_back(std::move(rule));
}

}  // namespace

const Keys<SourceRule>& source_rule_keys() {
  static const Keys<SourceRule> keys{
      subnet_key("clients", &SourceRule::clients, "a subnet such as 192.0.2.0/28",
                 "The clients that the rule is for, as a subnet or one address. If several rules "
                 "match a client, the narrowest applies"),
      subnet_key("address", &SourceRule::addresses,
                 "an address of this machine, or a range such as 198.51.100.16/28",
                 "The source address of those clients. A range must be the same size as `clients`, "
                 "with at most 65,536 addresses, and maps them one to one")};
  return keys;
}

void read_sources(const Node& node, Route& route, Problems& problems) {
  const auto items = items_of(node, max_source_rules);
  if (items.empty()) throw BadValue(fmt::format("has no value; give {}", source_form));
  bool has_default = false;
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] {
      if (item.kind == Node::Kind::map) return read_source_rule(item, route, problems);
      const std::optional<Endpoint> source = read_source_address(item);
      if (std::exchange(has_default, true)) {
        throw BadValue("has two addresses for every client; keep one, or give each its clients");
      }
      for (Backend& backend : route.backends) {
        if (!backend.source) backend.source = source;
      }
    });
  }
}

Node show_source_rules(const Route& route) {
  return show_list(route.source_rules,
                   [](const SourceRule& rule) { return show_map(source_rule_keys(), rule); });
}

std::optional<Address> mapped_source(const Route& route, const Address& client) {
  const SourceRule* chosen = nullptr;
  for (const SourceRule& rule : route.source_rules) {
    const bool is_closer =
        chosen == nullptr || rule.clients.prefix_length > chosen->clients.prefix_length;
    if (is_closer && is_within(client, rule.clients)) chosen = &rule;
  }
  if (chosen == nullptr) return std::nullopt;
  const std::uint32_t mask = (1U << host_bits_of(chosen->addresses)) - 1;
  return member_of(chosen->addresses, last_16_bits_of(client) & mask);
}

bool is_one_to_one(const SourceRule& rule) {
  return host_bits_of(rule.clients) == host_bits_of(rule.addresses);
}

std::optional<Address> client_behind(const Route& route, const Address& source) {
  std::optional<Address> found;
  for (const SourceRule& rule : route.source_rules) {
    if (!is_within(source, rule.addresses)) continue;
    if (found || !is_one_to_one(rule)) return std::nullopt;
    const std::uint32_t mask = (1U << host_bits_of(rule.addresses)) - 1;
    found = member_of(rule.clients, last_16_bits_of(source) & mask);
  }
  // A narrower rule may give that client another address.
  return found && mapped_source(route, *found) == source ? found : std::nullopt;
}

std::vector<Address> missing_addresses(const SourceRule& rule, std::span<const Address> own) {
  // A GID belongs to a port, so it is never among the addresses of the interfaces.
  if (rule.addresses.address.family() == AF_IB) return {};
  const std::set<Address> held(own.begin(), own.end());
  std::vector<Address> missing;
  for (std::uint32_t index = 0; index < 1U << host_bits_of(rule.addresses); ++index) {
    const Address address = member_of(rule.addresses, index);
    if (!held.contains(address)) missing.push_back(address);
  }
  return missing;
}

std::string list_briefly(std::span<const Address> addresses) {
  constexpr std::size_t most_named = 4;
  std::string text;
  for (const Address& address : addresses.first(std::min(addresses.size(), most_named))) {
    text += (text.empty() ? "" : ", ") + address.host();
  }
  return addresses.size() > most_named
             ? fmt::format("{} and {} more", text, addresses.size() - most_named)
             : text;
}

bool has_rule_for_every_client(const Route& route) {
  std::vector<Subnet> parts = route.deny;
  for (const SourceRule& rule : route.source_rules) parts.push_back(rule.clients);
  return !route.allow.empty() &&
         std::ranges::all_of(route.allow, [&](const Subnet& each) { return covers(parts, each); });
}

bool has_own_source(const Route& route, const Address& client) {
  const std::optional<Address> source = mapped_source(route, client);
  return source && client_behind(route, *source).has_value();
}

}  // namespace ibrelay::config
