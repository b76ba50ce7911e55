#include "datapath/messages/message_circuit.hpp"
#include "engine_bench/load.hpp"
#include "null_device/null_device.hpp"

namespace ibrelay::bench {
namespace {

using datapath::Side;

class MessageLoad final : public Load {
 public:
  MessageLoad(std::uint64_t id, const Ends& ends, std::uint32_t size)
      : circuit_(id, ends, {.window = default_window, .slot_size = size}), size_(size) {}

  datapath::Circuit& circuit() override { return circuit_; }

  void start() override {
    for (const Side side : datapath::both_sides) null_device::feed(circuit_.qp(side).get(), size_);
  }

  void stop() override {
    for (const Side side : datapath::both_sides) null_device::stop_feeding(circuit_.qp(side).get());
  }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::client).confirmed.get() +
           circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(datapath::both_sides, [this](Side from) {
      const null_device::Tally brought = null_device::received_on(circuit_.qp(from).get());
      const datapath::Traffic& traffic = circuit_.traffic(from);
      return brought == null_device::sent_on(circuit_.qp(opposite(from)).get()) &&
             brought.requests == traffic.confirmed.get() && brought.bytes == traffic.bytes.get() &&
             traffic.credits() == default_window;
    });
  }

 private:
  static constexpr std::uint32_t default_window = 64;

  datapath::MessageCircuit circuit_;
  std::uint32_t size_;
};

}  // namespace

std::unique_ptr<Load> make_message_load(std::uint64_t id, const Ends& ends, std::uint32_t size) {
  return std::make_unique<MessageLoad>(id, ends, size);
}

}  // namespace ibrelay::bench
