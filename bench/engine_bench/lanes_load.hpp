#pragma once

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"

namespace ibrelay::bench {

/// A circuit of two lanes, each of which is brought receives of one size and sends them on.
template <class Circuit>
class LanesLoad : public Load {
 public:
  Circuit& circuit() final { return circuit_; }

  void start() final {
    for (const worker::Side side : worker::both_sides) {
      device::feed({.qp = circuit_.qp(side).get(),
                    .size = received_size_,
                    .causes = {circuit_.qp(opposite(side)).get()},
                    .poller = circuit_.end(side).handle});
    }
  }

  void stop() final {
    for (const worker::Side side : worker::both_sides)
      device::stop_feeding(circuit_.qp(side).get());
  }

  [[nodiscard]] std::uint64_t finished() const final {
    return circuit_.traffic(worker::Side::client).confirmed.get() +
           circuit_.traffic(worker::Side::server).confirmed.get();
  }

 protected:
  template <class... Arguments>
  explicit LanesLoad(std::uint32_t received_size, Arguments&&... for_circuit)
      : circuit_(std::forward<Arguments>(for_circuit)...), received_size_(received_size) {}

  [[nodiscard]] const Circuit& circuit() const { return circuit_; }

 private:
  Circuit circuit_;
  std::uint32_t received_size_;
};

}  // namespace ibrelay::bench
