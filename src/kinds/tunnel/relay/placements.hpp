#pragma once

#include <map>
#include <tuple>

#include "worker/circuit/circuit.hpp"

namespace ibrelay::kinds::tunnel {

/// Stands for a worker, and for the device and data path on each side. A pair's lanes use the
/// memory and the send queues of their companions, so all of them must have the same placement.
using Placement = std::uint32_t;

/// Numbers the placements of a route, and holds the protection domains that its pairs and
/// companions share. No memory in those domains has a remote key.
class Placements {
 public:
  Placement number_of(const worker::PerSide<worker::End>& ends);
  /// Throws Error.
  worker::SharedDomains domains_for(const worker::PerSide<worker::End>& ends);

 private:
  using Leg = std::pair<const worker::Device*, worker::DataPath>;

  std::shared_ptr<const ProtectionDomain> domain_on(const worker::Device& device);

  std::map<std::tuple<const worker::WorkerHandle*, Leg, Leg>, Placement> numbers_;
  /// Each domain lasts as long as a circuit uses it, and that circuit keeps its device open.
  std::map<const worker::Device*, std::weak_ptr<const ProtectionDomain>> domains_;
};

/// The depth for a QP's own reads, given how many its peer serves. It is at least one, so that a QP
/// which serves no reads refuses them itself.
std::uint8_t read_depth(const worker::End& end, std::uint8_t served);

}  // namespace ibrelay::kinds::tunnel
