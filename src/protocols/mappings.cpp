#include "protocols/mappings.hpp"

#include <algorithm>

namespace ibrelay::protocols {
namespace {

bool same_host(const Address& one, const Address& other) {
  return std::ranges::equal(one.host_bytes(), other.host_bytes());
}

}  // namespace

std::optional<Address> relay_address_for(const Address& target, const AdapterContext& context) {
  if (!context.mappings) return std::nullopt;
  const Address& dialled = context.dialled;
  std::optional<Address> elsewhere;
  for (const std::vector<Mapping>* mappings : {&context.own_mappings, context.mappings.get()}) {
    for (const auto& [backend, listen] : *mappings) {
      if (!same_host(backend, target) || backend.port() != target.port()) continue;
      if (listen.is_wildcard()) {
        if (listen.family() == AF_INET && dialled.family() != AF_INET) continue;
        return dialled.with_port(listen.port());
      }
      if (same_host(listen, dialled)) return listen;
      if (!elsewhere) elsewhere = listen;
    }
  }
  return elsewhere;
}

}  // namespace ibrelay::protocols
