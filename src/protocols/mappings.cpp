#include "protocols/mappings.hpp"

#include <algorithm>

namespace ibrelay::protocols {
namespace {

bool same_host(const Address& one, const Address& other) {
  return std::ranges::equal(one.host_bytes(), other.host_bytes());
}

bool is_before(const Address& one, const Address& other) {
  if (one.port() != other.port()) return one.port() < other.port();
  return std::ranges::lexicographical_compare(one.host_bytes(), other.host_bytes());
}

}  // namespace

MappingTable::MappingTable(std::vector<Mapping> mappings) : sorted_(std::move(mappings)) {
  std::ranges::stable_sort(sorted_, is_before, &Mapping::backend);
}

std::span<const Mapping> MappingTable::find(const Address& backend) const {
  return {std::ranges::lower_bound(sorted_, backend, is_before, &Mapping::backend),
          std::ranges::upper_bound(sorted_, backend, is_before, &Mapping::backend)};
}

std::vector<Address> MappingTable::backends() const {
  std::vector<Address> distinct;
  for (const Mapping& mapping : sorted_) {
    if (distinct.empty() || is_before(distinct.back(), mapping.backend)) {
      distinct.push_back(mapping.backend);
    }
  }
  return distinct;
}

std::optional<Address> relay_address_for(const Address& target, const AdapterContext& context) {
  if (!context.mappings) return std::nullopt;
  const Address& dialled = context.dialled;
  std::optional<Address> elsewhere;
  for (const auto mappings : {std::span(context.own_mappings), context.mappings->find(target)}) {
    for (const auto& [backend, listen] : mappings) {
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
