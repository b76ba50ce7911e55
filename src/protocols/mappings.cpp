#include "protocols/mappings.hpp"

#include <algorithm>

namespace ibrelay::protocols {
namespace {

bool same_host(const Address& one, const Address& other) {
  return std::ranges::equal(one.host_bytes(), other.host_bytes());
}

}  // namespace

std::optional<Address> route_to(const Address& target, const Surroundings& surroundings) {
  if (!surroundings.mappings) return std::nullopt;
  const Address& dialled = surroundings.dialled;
  std::optional<Address> elsewhere;
  for (const auto& [backend, listen] : *surroundings.mappings) {
    if (!same_host(backend, target) || backend.port() != target.port()) continue;
    if (listen.is_wildcard()) {
      if (listen.family() == AF_INET && dialled.family() != AF_INET) continue;
      return dialled.with_port(listen.port());
    }
    if (same_host(listen, dialled)) return listen;
    if (!elsewhere) elsewhere = listen;
  }
  return elsewhere;
}

}  // namespace ibrelay::protocols
