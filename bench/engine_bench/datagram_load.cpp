#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::DatagramCircuit;
using worker::Side;

/// One flow. Each lane checks its sender, as that of a `datagrams` route does. The card leaves the
/// sender's address in a completion as zeros.
class DatagramLoad final : public Load {
 public:
  DatagramLoad(std::uint64_t id, const Ends& ends, const Options& options)
      : circuit_(id, ends, DatagramCircuit::default_window, {rules(), rules()}),
        size_(options.size) {}

  worker::Circuit& circuit() override { return circuit_; }

  std::size_t open() override {
    for (const Side side : worker::both_sides) {
      circuit_.set_destination(side, {.dlid = 1, .port_num = 1}, /*qp_number=*/2, /*qkey=*/3);
    }
    return worker::both_sides.size();
  }

  void start() override {
    for (const Side side : worker::both_sides) {
      device::feed({.qp = circuit_.qp(side).get(),
                    .size = static_cast<std::uint32_t>(grh_size + size_),
                    .causes = {circuit_.qp(opposite(side)).get()},
                    .poller = circuit_.end(side).handle});
    }
  }

  void stop() override {
    for (const Side side : worker::both_sides) device::stop_feeding(circuit_.qp(side).get());
  }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::client).confirmed.get() +
           circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(worker::both_sides, [this](Side from) {
      const device::Tally brought = device::received_on(circuit_.qp(from).get());
      const std::uint64_t count = brought.requests;
      return device::sent_on(circuit_.qp(opposite(from)).get()) ==
                 device::Tally{count, count * size_, brought.address_sum + count * grh_size} &&
             circuit_.traffic(from).confirmed.get() == count;
    });
  }

 private:
  static worker::DatagramLane::Rules rules() {
    return {.only_sender = worker::DatagramLane::Sender()};
  }

  DatagramCircuit circuit_;
  std::uint32_t size_;
};

}  // namespace

std::unique_ptr<Load> make_datagram_load(std::uint64_t id, const Ends& ends,
                                         const Options& options) {
  return std::make_unique<DatagramLoad>(id, ends, options);
}

}  // namespace ibrelay::bench
