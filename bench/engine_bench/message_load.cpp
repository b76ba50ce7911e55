#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "kinds/messages/task/message_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::Side;

class MessageLoad final : public Load, worker::Lane::Observer {
 public:
  MessageLoad(std::uint64_t id, const Ends& ends, const Options& options)
      : circuit_(id, ends,
                 {default_window, std::max(options.size, options.slot_size), options.inline_size,
                  options.borrow ? default_min_window : default_window},
                 *this),
        size_(options.size),
        is_inline_(options.size <= options.inline_size) {}

  worker::Circuit& circuit() override { return circuit_; }

  void start() override {
    for (const Side side : worker::both_sides) {
      device::feed({.qp = circuit_.qp(side).get(),
                    .size = size_,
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
      const worker::Traffic& traffic = circuit_.traffic(from);
      device::Tally sent = device::sent_on(circuit_.qp(opposite(from)).get());
      // An inline send names no buffer.
      if (is_inline_) sent.address_sum = brought.address_sum;
      return brought == sent && brought.requests == traffic.confirmed.get() &&
             brought.bytes == traffic.bytes.get() && traffic.credits() == circuit_.window(from);
    });
  }

 private:
  static constexpr std::uint32_t default_window = 64;

  worker::MessageCircuit circuit_;
  std::uint32_t size_;
  bool is_inline_;
};

}  // namespace

std::unique_ptr<Load> make_message_load(std::uint64_t id, const Ends& ends,
                                        const Options& options) {
  return std::make_unique<MessageLoad>(id, ends, options);
}

}  // namespace ibrelay::bench
