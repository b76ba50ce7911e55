#include "kinds/tunnel/relay/placements.hpp"

namespace ibrelay::kinds::tunnel {

Placement Placements::number_of(const worker::PerSide<worker::End>& ends) {
  const auto leg_of = [](const worker::End& end) { return Leg(end.device.get(), end.path); };
  return numbers_
      .try_emplace({ends.client.handle, leg_of(ends.client), leg_of(ends.server)},
                   static_cast<Placement>(numbers_.size()))
      .first->second;
}

worker::SharedDomains Placements::domains_for(const worker::PerSide<worker::End>& ends) {
  return {domain_on(*ends.client.device),
          ends.server.device != ends.client.device ? domain_on(*ends.server.device) : nullptr};
}

std::shared_ptr<const ProtectionDomain> Placements::domain_on(const worker::Device& device) {
  std::shared_ptr<const ProtectionDomain> domain = domains_[&device].lock();
  if (!domain)
    domains_[&device] = domain = std::make_shared<ProtectionDomain>(device.context.get());
  return domain;
}

std::uint8_t read_depth(const worker::End& end, std::uint8_t served) {
  const int most = end.device->limits.max_qp_init_rd_atom;
  return static_cast<std::uint8_t>(std::max(1, std::min<int>(served, most)));
}

}  // namespace ibrelay::kinds::tunnel
