#include "kinds/messages/window_lease.hpp"

namespace ibrelay::kinds::messages {

void WindowLease::on_request(const worker::LeaseRequest& request) {
  if (budget().has_window_for(route(), request.least)) return grant(request.least);
  ++route().memory.shortages;
  deny();
}

/// The denial is delayed, because the lane would otherwise ask again at once.
void WindowLease::deny() {
  timer_.after(std::chrono::seconds(1), [this] { order(worker::LeaseCommand::Kind::deny); });
}

/// Recalls the lease unless, within ten seconds, the lane has moved to it and received more than a
/// window of messages. If a memory limit is exceeded, it is recalled however busy the lane is.
void WindowLease::watch(std::uint64_t messages_before, int seconds_left) {
  timer_.after(std::chrono::seconds(1), [this, messages_before, seconds_left] {
    if (budget().is_exceeded(route())) return order(worker::LeaseCommand::Kind::recall);
    if (seconds_left > 1) return watch(messages_before, seconds_left - 1);
    const std::uint64_t messages = traffic().received.get();
    const std::uint32_t window = owner_.ticket.settings->window;
    const bool is_busy =
        messages - messages_before > window || traffic().confirmed.get() < messages;
    if (is_busy && owner_.circuit.window(owner_.from) == window) return watch(messages);
    order(worker::LeaseCommand::Kind::recall);
  });
}

}  // namespace ibrelay::kinds::messages
