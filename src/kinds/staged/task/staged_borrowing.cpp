// The part of StagedConnection that borrows staging, and gives it back.

#include "kinds/staged/task/staged_connection.hpp"

namespace ibrelay::worker {

/// The first request that waits needs `length` bytes, and has found no room.
[[gnu::noinline]] void StagedConnection::ask_for_staging(std::uint64_t length) {
  if (loan_ == Loan::held && length > borrowed_area_.memory.bytes.size()) {
    // It asks for a larger loan once this one has gone back.
    loan_ = Loan::recalled;
    area_ = &own_area_;
  }
  const std::uint64_t own = own_area_.memory.bytes.size();
  if (loan_ != Loan::none || own == shape_.staging_size || !open_.server) return;
  loan_ = Loan::asked;
  report(
      WantsStaging{std::min(std::max(length, 2 * own), shape_.staging_size), shape_.staging_size});
}

void StagedConnection::take_loan_step(Step step) {
  if (step == Step::lend) {
    IBRELAY_ASSERT(loan_ == Loan::asked);
    borrowed_area_.memory = *borrowed_;
    borrowed_area_.arena.resize(std::min(borrowed_->bytes.size(), shape_.staging_size));
    loan_ = Loan::held;
  }
  // Either of these may have crossed the loan on its way back.
  if (step == Step::recall && loan_ == Loan::held) loan_ = Loan::recalled;
  if (step == Step::keep && loan_ == Loan::recalled) loan_ = Loan::held;
  area_ = loan_ == Loan::held ? &borrowed_area_ : &own_area_;
  if (waiting_.empty()) return;
  now_ = os::in_microseconds(context().clock->now());
  stage_waiting();
}

[[gnu::cold]] void StagedConnection::return_loan_if_unused() {
  if (halted() || !borrowed_area_.arena.is_unused()) return;
  loan_ = Loan::none;
  borrowed_area_.memory = {};
  report(MemoryReturned{Side::client});
  stage_waiting();
}

}  // namespace ibrelay::worker
