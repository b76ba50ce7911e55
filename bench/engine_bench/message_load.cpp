#include "engine_bench/lanes_load.hpp"
#include "kinds/messages/task/message_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::Side;

class MessageLoad final : worker::Lane::Observer, public LanesLoad<worker::MessageCircuit> {
 public:
  MessageLoad(std::uint64_t id, const Ends& ends, const Options& options)
      : LanesLoad(options.size, id, ends,
                  worker::MessageCircuit::Shape{
                      default_window, std::max(options.size, options.slot_size),
                      options.inline_size, options.borrow ? default_min_window : default_window},
                  static_cast<Observer&>(*this)),
        is_inline_(options.size <= options.inline_size) {}

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(worker::both_sides, [this](Side from) {
      const device::Tally brought = device::received_on(circuit().qp(from).get());
      const worker::Traffic& traffic = circuit().traffic(from);
      device::Tally sent = device::sent_on(circuit().qp(opposite(from)).get());
      // An inline send names no buffer.
      if (is_inline_) sent.address_sum = brought.address_sum;
      return brought == sent && brought.requests == traffic.confirmed.get() &&
             brought.bytes == traffic.bytes.get() && traffic.credits() == circuit().window(from);
    });
  }

 private:
  static constexpr std::uint32_t default_window = 64;

  bool is_inline_;
};

}  // namespace

std::unique_ptr<Load> make_message_load(std::uint64_t id, const Ends& ends,
                                        const Options& options) {
  return std::make_unique<MessageLoad>(id, ends, options);
}

}  // namespace ibrelay::bench
