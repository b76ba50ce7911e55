#include "kinds/tunnel/library/settings.hpp"

#include <fmt/core.h>

#include <charconv>
#include <stdexcept>

#include <unistd.h>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include "ibrelay/error.hpp"
#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::host {
namespace {

Address read_relay(std::string_view text) {
  const auto error_for = [&](std::string_view what) {
    return std::runtime_error(fmt::format("the relay '{}' {}", wire::Text(text).str(), what));
  };
  std::string_view host = text;
  std::uint16_t port = wire::default_port;
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    const auto [end, error] = std::from_chars(&text[colon] + 1, text.end(), port);
    if (error != std::errc() || end != text.end() || port == 0) {
      throw error_for("needs a port from 1 to 65535 after its colon");
    }
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  try {
    const Address address = Address::resolve(host, port).front();
    if (address.family() != AF_IB && !address.is_wildcard() && !address.is_multicast()) {
      return address;
    }
  } catch (const Error&) {
    throw error_for("is neither an IP address nor a name that resolves; correct it");
  }
  throw error_for("is not one port's IP address; give the relay's address on this host's fabric");
}

/// The words between any of the separators, leaving out empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return words;
}

std::runtime_error damaged_tunnels() {
  return std::runtime_error(
      fmt::format("{} is not as ibrelay exec sets it; unset it", tunnels_variable));
}

unsigned decode_number(std::string_view text, unsigned least, unsigned most) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < least || number > most) {
    throw damaged_tunnels();
  }
  return number;
}

Tunnel::Fabric decode_fabric(std::string_view text) {
  constexpr std::size_t first_subnet = 3;
  const std::vector<std::string_view> fields = split(text, ",/");
  if (fields.size() <= first_subnet || (fields.size() - first_subnet) % 2 != 0) {
    throw damaged_tunnels();
  }
  Tunnel::Fabric fabric{read_relay(fields[0]), decode_number(fields[1], 0, 1) != 0,
                        static_cast<ibv_mtu>(decode_number(fields[2], IBV_MTU_256, IBV_MTU_4096))};
  for (std::size_t index = first_subnet; index < fields.size(); index += 2) {
    const std::optional<Address> address = Address::from_numeric(fields[index], 0);
    if (!address) throw damaged_tunnels();
    const auto bits = static_cast<unsigned>(8 * address->host_bytes().size());
    fabric.subnets.push_back(wire::Subnet::of(*address, decode_number(fields[index + 1], 0, bits)));
  }
  return fabric;
}

std::vector<Tunnel> decode_tunnels(std::string_view text) {
  const std::vector<std::string_view> fabrics = split(text, "+");
  if (fabrics.size() % 2 != 0 || fabrics.size() > 2 * Settings::max_tunnels)
    throw damaged_tunnels();
  std::vector<Tunnel> tunnels;
  for (std::size_t index = 0; index < fabrics.size(); index += 2) {
    tunnels.push_back({{decode_fabric(fabrics[index]), decode_fabric(fabrics[index + 1])}});
  }
  return tunnels;
}

}  // namespace

wire::TunnelInfo Tunnel::info_for(std::size_t near) const {
  const Fabric& own = fabrics.at(near);
  const Fabric& far = fabrics.at(1 - near);
  return {wire::ip_of(far.relay), wire::fabric_number(own.relay, far.relay),
          own.is_infiniband || far.is_infiniband, far.is_infiniband,
          static_cast<std::uint8_t>(far.mtu)};
}

std::string encode(const std::vector<Tunnel>& tunnels) {
  std::string text;
  for (const Tunnel& tunnel : tunnels) {
    for (const Tunnel::Fabric& fabric : tunnel.fabrics) {
      text += fmt::format("{}{},{:d},{}", text.empty() ? "" : "+", fabric.relay.to_string(),
                          fabric.is_infiniband, static_cast<int>(fabric.mtu));
      for (const wire::Subnet& subnet : fabric.subnets) text += ',' + subnet.to_string();
    }
  }
  return text;
}

ProcessName ProcessName::of_this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  ProcessName name{.host = host.data(),
                   .program = program_invocation_short_name,
                   .pid = static_cast<std::uint32_t>(getpid())};
  for (const char* variable : {"IBRELAY_JOB", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
    const char* value = secure_getenv(variable);
    if (value != nullptr && name.job.empty()) name.job = value;
  }
  return name;
}

Settings Settings::read(std::string_view relays, std::string_view tunnels,
                        const std::string& key_file) {
  std::vector<Address> addresses;
  for (const std::string_view word : split(relays, ", \t\r\n")) {
    const Address relay = read_relay(word);
    if (std::ranges::count(addresses, relay) == 0) addresses.push_back(relay);
  }
  std::vector<Tunnel> described = decode_tunnels(addresses.empty() ? tunnels : "");
  if ((addresses.empty() && described.empty()) || addresses.size() > max_relays) {
    throw std::runtime_error(fmt::format(
        "give from 1 to {} relays, by their addresses on this host's fabric, in --relay or {}",
        max_relays, relay_variable));
  }
  if (key_file.empty()) {
    throw std::runtime_error(
        fmt::format("a tunnel needs a key; give a copy of the relay's key_file, which ibrelay "
                    "keygen makes, in --key-file or {}",
                    key_file_variable));
  }
  return {std::move(addresses), wire::Key::read(key_file), std::move(described)};
}

}  // namespace ibrelay::host
