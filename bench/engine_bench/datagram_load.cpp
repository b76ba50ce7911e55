#include "engine_bench/lanes_load.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::DatagramCircuit;
using worker::Side;

/// One flow. Each lane checks its sender, as that of a `datagrams` route does. The card leaves the
/// sender's address in a completion as zeros.
class DatagramLoad final : public LanesLoad<DatagramCircuit> {
 public:
  DatagramLoad(std::uint64_t id, const Ends& ends, const Options& options)
      : LanesLoad(static_cast<std::uint32_t>(grh_size + options.size), id, ends,
                  DatagramCircuit::default_window,
                  worker::PerSide<worker::DatagramLane::Rules>{rules(), rules()}),
        size_(options.size) {}

  std::size_t open() override {
    for (const Side side : worker::both_sides) {
      circuit().set_destination(side, {.dlid = 1, .port_num = 1}, /*qp_number=*/2, /*qkey=*/3);
    }
    return worker::both_sides.size();
  }

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(worker::both_sides, [this](Side from) {
      const device::Tally brought = device::received_on(circuit().qp(from).get());
      const std::uint64_t count = brought.requests;
      return device::sent_on(circuit().qp(opposite(from)).get()) ==
                 device::Tally{count, count * size_, brought.address_sum + count * grh_size} &&
             circuit().traffic(from).confirmed.get() == count;
    });
  }

 private:
  static worker::DatagramLane::Rules rules() {
    return {.only_sender = worker::DatagramLane::Sender()};
  }

  std::uint32_t size_;
};

}  // namespace

std::unique_ptr<Load> make_datagram_load(std::uint64_t id, const Ends& ends,
                                         const Options& options) {
  return std::make_unique<DatagramLoad>(id, ends, options);
}

}  // namespace ibrelay::bench
