#include "kinds/tunnel/library/settings.hpp"

#include <fmt/core.h>

#include <charconv>
#include <stdexcept>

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

}  // namespace

Settings Settings::read(std::string_view relays, const std::string& key_file) {
  constexpr std::string_view separators = ", \t\r\n";
  std::vector<Address> addresses;
  for (std::size_t start = relays.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = relays.find_first_of(separators, start);
    const Address relay = read_relay(relays.substr(start, end - start));
    if (std::ranges::count(addresses, relay) == 0) addresses.push_back(relay);
    start = relays.find_first_not_of(separators, end);
  }
  if (addresses.empty() || addresses.size() > max_relays) {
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
  return {std::move(addresses), wire::Key::read(key_file)};
}

}  // namespace ibrelay::host
