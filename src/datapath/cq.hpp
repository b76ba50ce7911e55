#pragma once

#include <cstdint>
#include <memory>

#include "datapath/device.hpp"

namespace ibrelay::datapath {

/// A CQ that one worker polls, with the channel that wakes that worker.
struct Cq {
  Cq(std::shared_ptr<Device> its_device, std::uint32_t entries)
      : device(std::move(its_device)),
        channel(device->context.get()),
        handle(device->context.get(), static_cast<int>(entries), channel.get()),
        capacity(entries) {}

  std::shared_ptr<Device> device;
  CompletionChannel channel;
  CompletionQueue handle;
  std::uint32_t capacity;
};

}  // namespace ibrelay::datapath
