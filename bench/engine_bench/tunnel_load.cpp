#include <cstring>

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "kinds/tunnel/task/tunnel_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::Side;

/// Writes whose payload is inline. The card moves no bytes, so each slot is filled once.
class TunnelLoad final : public Load {
 public:
  TunnelLoad(std::uint64_t id, const Ends& ends, std::uint32_t size, std::uint32_t signal_interval)
      : circuit_(id, ends,
                 {{window, window}, {wire::smallest_slot, wire::smallest_slot}, 512 << 10, 1 << 20},
                 [](const auto& /*stopped*/) {}),
        size_(size),
        signal_interval_(signal_interval) {}

  worker::Circuit& circuit() override { return circuit_; }

  void start() override {
    for (const Side side : worker::both_sides) {
      ibv_qp* const companion = circuit_.companion(side).get();
      for (std::uint32_t count = 0; std::byte * slot : device::posted_on(companion)) {
        const bool is_signalled = ++count % signal_interval_ == 0;
        const wire::Descriptor descriptor{
            .opcode = IBV_WR_RDMA_WRITE,
            .flags = is_signalled ? wire::Descriptor::signalled : std::uint8_t{0},
            .length = size_};
        std::memcpy(slot, &descriptor, sizeof(descriptor));
      }
      device::feed({.qp = companion,
                    .size = std::uint32_t{sizeof(wire::Descriptor)} + size_,
                    .causes = {circuit_.qp(opposite(side)).get(), companion},
                    .poller = circuit_.end(side).handle});
    }
  }

  void stop() override {
    for (const Side side : worker::both_sides) device::stop_feeding(circuit_.companion(side).get());
  }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::client).confirmed.get() +
           circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(worker::both_sides, [this](Side from) {
      ibv_qp* const companion = circuit_.companion(from).get();
      const std::uint64_t brought = device::received_on(companion).requests;
      const device::Tally written = device::sent_on(circuit_.qp(opposite(from)).get());
      return written.requests == brought && written.bytes == brought * size_ &&
             device::sent_on(companion).requests == brought / signal_interval_ &&
             circuit_.traffic(from).confirmed.get() == brought;
    });
  }

 private:
  static constexpr std::uint32_t window = 128;

  worker::TunnelCircuit circuit_;
  std::uint32_t size_;
  std::uint32_t signal_interval_;
};

}  // namespace

std::unique_ptr<Load> make_tunnel_load(std::uint64_t id, const Ends& ends, std::uint32_t size,
                                       std::uint32_t signal_interval) {
  return std::make_unique<TunnelLoad>(id, ends, size, signal_interval);
}

}  // namespace ibrelay::bench
