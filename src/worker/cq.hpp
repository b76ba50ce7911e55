#pragma once

#include <cstdint>
#include <memory>

#include "rdma/mlx5/completion_ring.hpp"
#include "rdma/queues/queues.hpp"
#include "worker/thread_domain.hpp"

namespace ibrelay::worker {

/// A CQ that one worker polls, with the channel that wakes that worker.
struct Cq {
  /// `cpu` is the worker's. Drivers spread their vectors over the CPUs in order, so this one's
  /// interrupt tends to come on that CPU, and other workers' interrupts elsewhere.
  Cq(std::shared_ptr<Device> its_device, queues::DataPath its_path, std::uint32_t entries,
     unsigned cpu)
      : device(std::move(its_device)),
        path(its_path),
        channel(device->context.get()),
        handle(device->context.get(), static_cast<int>(entries), channel.get(),
               static_cast<int>(cpu) % std::max(device->context->num_comp_vectors, 1)),
        capacity(entries) {
    if (path == queues::DataPath::mlx5) ring = std::make_unique<mlx5::CompletionRing>(handle.get());
  }

  std::shared_ptr<Device> device;
  queues::DataPath path;
  CompletionChannel channel;
  CompletionQueue handle;
  std::uint32_t capacity;
  /// On the direct path, this polls and arms the CQ in place of verbs.
  std::unique_ptr<mlx5::CompletionRing> ring;
  /// The worker's thread domain on this device, if it has one. It is kept here because it must
  /// outlive its QPs, as a CQ does.
  std::shared_ptr<ThreadDomain> thread_domain;
};

}  // namespace ibrelay::worker
