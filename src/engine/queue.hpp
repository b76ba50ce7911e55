#pragma once

#include <cstdint>
#include <memory>

#include "engine/device.hpp"

namespace ibrelay::engine {

/// A completion queue that one worker polls, with the channel that wakes that worker.
struct Queue {
  Queue(std::shared_ptr<Device> its_device, std::uint32_t entries)
      : device(std::move(its_device)),
        channel(device->context.get()),
        cq(device->context.get(), static_cast<int>(entries), channel.get()),
        capacity(entries) {}

  std::shared_ptr<Device> device;
  CompletionChannel channel;
  CompletionQueue cq;
  std::uint32_t capacity;
};

}  // namespace ibrelay::engine
