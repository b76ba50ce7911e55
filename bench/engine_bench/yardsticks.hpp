#pragma once

#include "engine_bench/load.hpp"

namespace ibrelay::bench {

/// A loop that relays messages both ways, with none of the relay's logic. It knows no immediate
/// data and no error.
class Yardstick {
 public:
  virtual ~Yardstick() = default;

  /// Lets the device work, and polls each CQ once, so many times.
  virtual void turn(std::size_t turns) = 0;
  /// The messages that the device has sent.
  [[nodiscard]] virtual std::uint64_t finished() const = 0;
  /// Ends the traffic. Returns whether the device sent all that it brought, and nothing else.
  virtual bool drain() = 0;
};

std::unique_ptr<Yardstick> make_yardstick(const Ends& ends, const Options& options);

}  // namespace ibrelay::bench
