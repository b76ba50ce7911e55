#include "control/session/borrower.hpp"

#include "base/os/assert.hpp"

namespace ibrelay::control {

// The helper takes its jobs in order, so the circuit and its session outlast these.
void Borrower::borrow(std::uint64_t size) {
  IBRELAY_ASSERT(size_ == 0 && !is_stopped_);
  reservation_ = setting_.services.admission.reserve_loan(setting_.ticket.route, size);
  size_ = size;
  lent_ += size;
  const auto map = [this, size] {
    try {
      setting_.circuit.map_borrowed(setting_.from, size);
    } catch (const Error& error) {
      failure_ = error;
    } catch (const std::bad_alloc&) {
      failure_ = Error("malloc", ENOMEM, "lower memory_limit");
    }
  };
  setting_.services.memory_helper.run(map, [this] {
    if (is_stopped_) return;
    if (const std::optional<Error> error = std::exchange(failure_, std::nullopt)) {
      drop_reservation();
      return on_failure(*error);
    }
    ++route().memory.loans;
    order(worker::Step::lend);
    on_lent();
  });
}

void Borrower::take_back() {
  timer_.cancel();
  setting_.services.memory_helper.run([this] { setting_.circuit.free_borrowed(setting_.from); },
                                      [this] {
                                        drop_reservation();
                                        if (!is_stopped_) on_freed();
                                      });
}

void Borrower::stop() {
  is_stopped_ = true;
  timer_.cancel();
}

void Borrower::drop_reservation() {
  lent_ -= std::exchange(size_, 0);
  reservation_.reset();
}

void WindowBorrower::ask(worker::WantsWindow wish) {
  if (size() != 0) {
    // Its last window is still being unmapped.
    return timer_.after(std::chrono::milliseconds(1), [this, wish] { ask(wish); });
  }
  if (setting_.services.admission.budget().has_window_for(route(), wish.bytes))
    return borrow(wish.bytes);
  ++route().memory.shortages;
  refuse();
}

void WindowBorrower::refuse() {
  timer_.after(std::chrono::seconds(1), [this] { order(worker::Step::keep); });
}

/// Recalls the window unless, in ten seconds, the lane has moved to it and turned it over. A limit
/// that is exceeded takes it back however busy the lane is.
void WindowBorrower::watch(std::uint64_t messages_before, int seconds_left) {
  timer_.after(std::chrono::seconds(1), [this, messages_before, seconds_left] {
    if (setting_.services.admission.budget().is_exceeded(route())) {
      return order(worker::Step::recall);
    }
    if (seconds_left > 1) return watch(messages_before, seconds_left - 1);
    const std::uint64_t so_far = messages();
    const std::uint32_t window = setting_.ticket.settings->window;
    const bool is_backed_up = setting_.circuit.traffic(setting_.from).confirmed.get() < so_far;
    const bool is_busy = so_far - messages_before > window || is_backed_up;
    if (is_busy && setting_.circuit.window(setting_.from) == window) return watch(so_far);
    order(worker::Step::recall);
  });
}

}  // namespace ibrelay::control
