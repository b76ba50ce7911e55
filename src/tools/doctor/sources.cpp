#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/os/sysfs.hpp"
#include "config/addresses.hpp"
#include "config/source_rules.hpp"
#include "config/subnets.hpp"
#include "tools/doctor/checks.hpp"
#include "tools/doctor/interfaces.hpp"

// A client's source address must never become the one that the kernel chooses for other traffic,
// because a server gives that address the client's rights. Each is therefore added without a
// subnet, and an IPv6 one is also deprecated.
namespace ibrelay::doctor {
namespace {

using AddressesByInterface = std::map<std::string, std::set<Address>>;

bool is_ipv6(const Address& address) { return address.family() == AF_INET6; }

/// Addresses whose text differs only in its last number, and in which that number counts up.
struct AddressRun {
  explicit AddressRun(const Address& address) : start(address) {
    const std::string text = address.host();
    const auto bytes = address.host_bytes().last(2);
    stem = text.substr(0, text.find_last_of(".:") + 1);
    first = last = is_ipv6(address) ? unsigned{bytes[0]} << 8 | bytes[1] : bytes[1];
  }

  [[nodiscard]] std::string command(const std::string& interface) const {
    const std::string rest = fmt::format(
        fmt::runtime(is_ipv6(start) ? "/128 dev {} preferred_lft 0" : "/32 dev {}"), interface);
    if (first == last) return "sudo ip address add " + start.host() + rest;
    return fmt::format("printf 'address add {}%{}{}\\n' $(seq {} {}) | sudo ip -batch -", stem,
                       is_ipv6(start) ? 'x' : 'd', rest, first, last);
  }

  Address start;
  std::string stem;
  unsigned first = 0;
  unsigned last = 0;
};

std::string commands_to_add(const AddressesByInterface& missing) {
  std::vector<std::string> commands;
  for (const auto& [interface, addresses] : missing) {
    if (interface.empty()) return find_an_interface;
    std::vector<AddressRun> runs;
    for (const Address& address : addresses) {
      const AddressRun next(address);
      if (!runs.empty() && runs.back().stem == next.stem && runs.back().last + 1 == next.first) {
        ++runs.back().last;
      } else {
        runs.push_back(next);
      }
    }
    for (const AddressRun& run : runs) commands.push_back(run.command(interface));
  }
  return fmt::format("{}", fmt::join(commands, "\n"));
}

/// The name of the unit by which systemd-networkd manages the interface. Empty if it does not.
std::string network_unit_of(const Machine& machine, const std::string& interface) {
  constexpr std::string_view key = "NETWORK_FILE=";
  const std::string index = os::read_line(machine.root / "sys/class/net" / interface / "ifindex");
  std::ifstream state(machine.root / "run/systemd/netif/links" / index);
  for (std::string line; std::getline(state, line);) {
    if (line.starts_with(key)) return std::filesystem::path(line.substr(key.size())).filename();
  }
  return {};
}

/// systemd-networkd applies only one unit to an interface, so an existing one gets a drop-in.
std::string describe_network_unit(const Machine& machine, const std::string& interface,
                                  const std::set<Address>& addresses) {
  const std::string existing = network_unit_of(machine, interface);
  std::string text = fmt::format(
      "For systemd-networkd to add the source addresses of {} at each boot, save this file:\n\n",
      interface);
  text += existing.empty()
              ? fmt::format(
                    "# /etc/systemd/network/50-ibrelay-{0}.network\n[Match]\nName={0}\n"
                    "[Network]\nKeepConfiguration=yes\n",
                    interface)
              : fmt::format("# /etc/systemd/network/{}.d/ibrelay.conf\n[Network]\n", existing);
  // IPv4 addresses sort first, so they come while the section is still [Network].
  for (const Address& address : addresses) {
    text += is_ipv6(address)
                ? fmt::format("[Address]\nAddress={}/128\nPreferredLifetime=0\n", address.host())
                : fmt::format("Address={}/32\n", address.host());
  }
  return text;
}

/// Whether this is the first or the last address of an IPv4 subnet, which no host can have.
bool is_network_or_broadcast(const Address& address, const config::Subnet& subnet) {
  if (is_ipv6(address) || subnet.prefix_length > 30) return false;
  std::uint32_t number = 0;
  for (const std::uint8_t byte : address.host_bytes()) number = number << 8 | byte;
  const std::uint32_t host_mask = ~0U >> subnet.prefix_length;
  return (number & host_mask) == 0 || (number & host_mask) == host_mask;
}

class SourceChecks {
 public:
  SourceChecks(const Machine& machine, const config::Config& config, Report& report)
      : machine_(machine), interfaces_(machine), report_(report) {
    for (const config::Route& route : config.routes) {
      for (const config::Backend& backend : route.backends) {
        if (backend.endpoint.address) servers_.insert(backend.endpoint.address->with_port(0));
      }
    }
  }

  void check(const config::Route& route) {
    Outcome outcome;
    for (const config::SourceRule& rule : route.source_rules) check(rule, route, outcome);
    const std::string subject = subject_of(route);
    if (!outcome.unusable.empty()) {
      report_.problem(
          subject,
          fmt::format("cannot give clients {}, which a server has or the subnet reserves",
                      config::list_briefly(outcome.unusable)),
          "ip -brief address  # then choose a source range of free addresses");
    }
    if (!outcome.missing.empty()) report_missing(subject, outcome);
    if (outcome.unusable.empty() && outcome.missing.empty()) {
      report_.ok(subject, "has every source address");
    }
  }

  void attach_network_units() {
    for (const std::string& interface : incomplete_) {
      if (interface.empty()) continue;
      report_.attach(describe_network_unit(machine_, interface, wanted_[interface]));
    }
  }

 private:
  struct Outcome {
    AddressesByInterface missing;
    /// The subnets of the clients whose addresses are missing.
    std::vector<std::string> clients;
    std::vector<Address> unusable;
  };

  void check(const config::SourceRule& rule, const config::Route& route, Outcome& outcome) {
    const auto link = interfaces_.link_to(rule.addresses.address, route);
    const std::string interface =
        link ? link->interface : interfaces_.likeliest(Facing::servers, route);
    bool is_complete = true;
    for (const Address& address : config::missing_addresses(rule, /*own=*/{})) {
      const bool is_missing = interfaces_.lacks(address);
      const bool is_reserved = link && config::is_within(address, link->subnet) &&
                               is_network_or_broadcast(address, link->subnet);
      if (is_missing && (is_reserved || servers_.contains(address))) {
        outcome.unusable.push_back(address);
        continue;
      }
      wanted_[interface].insert(address);
      if (is_missing) outcome.missing[interface].insert(address);
      is_complete &= !is_missing;
    }
    if (!is_complete) outcome.clients.push_back(config::format_subnet(rule.clients));
  }

  void report_missing(const std::string& subject, const Outcome& outcome) {
    std::vector<Address> missing;
    for (const auto& [interface, addresses] : outcome.missing) {
      missing.insert(missing.end(), addresses.begin(), addresses.end());
      incomplete_.insert(interface);
    }
    report_.problem(subject,
                    fmt::format("lacks {}, for clients in {}", config::list_briefly(missing),
                                list_briefly(outcome.clients)),
                    commands_to_add(outcome.missing));
  }

  const Machine& machine_;
  const Interfaces interfaces_;
  Report& report_;
  std::set<Address> servers_;
  /// The source addresses of all routes. A network unit also needs those that are not missing now.
  AddressesByInterface wanted_;
  std::set<std::string> incomplete_;
};

}  // namespace

void check_sources(const Machine& machine, const config::Config& config, Report& report) {
  SourceChecks checks(machine, config, report);
  for (const config::Route& route : config.routes) {
    // A child route has its parent's rules.
    if (route.parent.empty() && !route.source_rules.empty()) checks.check(route);
  }
  checks.attach_network_units();
}

}  // namespace ibrelay::doctor
