#include "kinds/tunnel/relay/message_borrower.hpp"

#include <fmt/core.h>

#include "control/routing/capacity.hpp"

namespace ibrelay::kinds::tunnel {

void MessageBorrower::ask(std::uint32_t length) {
  wanted_ = length;
  // Otherwise its last loan is still being unmapped.
  if (size() == 0) begin_waiting();
}

void MessageBorrower::on_freed() {
  if (wanted_ != 0) begin_waiting();
}

void MessageBorrower::begin_waiting() {
  if (try_to_borrow()) return;
  ++route().memory.shortages;
  retry_until(now() + setting_.ticket.settings->close_timeout);
}

bool MessageBorrower::try_to_borrow() {
  // Room for several messages keeps both fabrics busy. Long ones make do with less.
  constexpr std::uint64_t ample_limit = 32 << 20;
  const std::uint64_t least = os::round_up(std::uint64_t{wanted_}, os::page_size);
  const std::uint64_t ample = std::max(least, std::min(4 * least, ample_limit));
  const control::Budget budget = setting_.services.admission.budget();
  const auto fits = [&](std::uint64_t bytes) {
    return !budget.obstacle(route(), control::cost_of_loan(bytes), 0);
  };
  if (!fits(least)) return false;
  wanted_ = 0;
  borrow(fits(ample) ? ample : least);
  return true;
}

void MessageBorrower::retry_until(os::TimePoint deadline) {
  timer_.after(std::chrono::milliseconds(50), [this, deadline] {
    if (try_to_borrow()) return;
    if (now() < deadline) return retry_until(deadline);
    setting_.fail({control::Reason::memory_limit,
                   fmt::format("no room for a message of {} bytes within close_timeout; raise "
                               "memory_limit and the memlock limit",
                               wanted_)});
  });
}

void MessageBorrower::on_failure(const Error& error) {
  setting_.fail({control::Reason::out_of_resources, error.what()});
}

void MessageBorrower::review_later() {
  timer_.after(std::chrono::seconds(1), [this] {
    const bool is_over_limit = setting_.services.admission.budget().is_exceeded(route());
    order(is_over_limit ? worker::Step::recall : worker::Step::probe);
    review_later();
  });
}

}  // namespace ibrelay::kinds::tunnel
