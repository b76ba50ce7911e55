#pragma once

#include <string>
#include <vector>

#include "engine_bench/options.hpp"
#include "null_device/null_device.hpp"
#include "worker/common/side.hpp"

// What the benchmark runs on. The null device replaces libibverbs, so each device has a program of
// its own, which links one file of devices/.
namespace ibrelay::bench::device {

using null_device::Peer;
using null_device::Tally;

extern const DeviceKind kind;

/// Returns the names of the two devices.
worker::PerSide<std::string> prepare(const Options& options);

/// From now on a message of `size` bytes is waiting for every receive, or whenever `peer` speaks.
struct Feed {
  ibv_qp* qp;
  std::uint32_t size;
  Peer* peer = nullptr;
  /// The QPs on which those messages cause requests.
  std::vector<ibv_qp*> causes;
  /// Whoever polls the QP's receives.
  const void* poller;
};
void feed(const Feed& feed);
void stop_feeding(ibv_qp* qp);

/// Does the card's work for one poller, on its thread. Call it before each turn.
void work(const void* poller);

/// The buffers of a QP's posted receives, in order.
std::vector<std::byte*> posted_on(ibv_qp* qp);
Tally received_on(ibv_qp* qp);
Tally sent_on(ibv_qp* qp);

}  // namespace ibrelay::bench::device
