#pragma once

#include "control/session/borrower.hpp"

namespace ibrelay::kinds::tunnel {

/// Borrows staging for a lane whose message must arrive whole. The lane returns it after a second
/// or two without such a message, or as soon as it can once a memory limit is exceeded.
class MessageBorrower final : public control::Borrower {
 public:
  explicit MessageBorrower(const Setting& setting)
      : Borrower(setting, setting.ticket.route->memory.lent_staging) {}

  /// The connection fails if there is no room for the message within close_timeout.
  void ask(std::uint32_t length);

 private:
  void on_lent() override { review_later(); }
  void on_failure(const Error& error) override;
  void on_freed() override;

  void begin_waiting();
  /// Returns whether there was room.
  bool try_to_borrow();
  void retry_until(os::TimePoint deadline);
  void review_later();

  /// The length of the message that waits for a loan, or zero.
  std::uint32_t wanted_ = 0;
};

}  // namespace ibrelay::kinds::tunnel
