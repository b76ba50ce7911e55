#pragma once

#include "worker/common/counters.hpp"

namespace ibrelay::worker {

/// Datagrams that arrived on one leg and were not sent on, by cause.
struct Drops {
  /// Larger than the MTU of the far port.
  Counter too_large;
  /// From someone other than the flow's client.
  Counter stranger;
  /// The relay's own multicast datagrams, looped back to it.
  Counter looped;

  [[nodiscard]] std::uint64_t total() const {
    return too_large.get() + stranger.get() + looped.get();
  }
};

}  // namespace ibrelay::worker
