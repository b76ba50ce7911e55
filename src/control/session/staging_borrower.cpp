#include "control/session/staging_borrower.hpp"

#include "control/session/staging_pool.hpp"

namespace ibrelay::control {

void StagingBorrower::ask(worker::WantsStaging wish) {
  constexpr std::uint64_t first_appetite = os::huge_page_size;
  // A loan that is too small for a later request would lose the connection its turn.
  least_ = std::max(least_, os::round_up(wish.least, os::page_size));
  most_ = os::round_up(wish.most, os::page_size);
  appetite_ = std::min(std::max({appetite_, first_appetite, 2 * least_}), most_);
  is_asking_ = true;
  // Otherwise its last loan is still being unmapped.
  if (size() == 0) join_pool();
}

void StagingBorrower::join_pool() {
  is_asking_ = false;
  is_in_pool_ = true;
  since_ = now();
  setting_.services.staging_pool.join(*this);
  if (size() == 0) ++route().memory.shortages;
}

void StagingBorrower::leave_pool() {
  if (std::exchange(is_in_pool_, false)) setting_.services.staging_pool.leave(*this);
}

void StagingBorrower::grant(const Outlook& outlook) {
  const std::uint64_t fair = std::min({appetite_, outlook.share, outlook.room});
  borrow(std::max(least_, fair - fair % os::page_size));
}

void StagingBorrower::on_lent() {
  is_lent_ = true;
  since_ = now();
  failing_since_ = os::never;
  last_sample_ = sample();
}

void StagingBorrower::on_failure(const Error& error) {
  leave_pool();
  failing_since_ = std::min(failing_since_, now());
  if (now() - failing_since_ >= setting_.ticket.settings->close_timeout) {
    return setting_.fail({Reason::out_of_resources, error.what()});
  }
  appetite_ = least_;
  timer_.after(StagingPool::turn, [this] { join_pool(); });
}

void StagingBorrower::take_back() {
  is_lent_ = false;
  recall_ = Recall::none;
  Borrower::take_back();
}

void StagingBorrower::on_freed() {
  leave_pool();
  if (is_asking_) return join_pool();
  least_ = 0;
  setting_.services.staging_pool.serve();
}

void StagingBorrower::stop() {
  Borrower::stop();
  leave_pool();
}

StagingBorrower::Sample StagingBorrower::sample() const {
  const worker::StagingCounters& counters = *setting_.circuit.staging(setting_.from);
  return {now(), counters.pulled_bytes.get() + counters.pushed_bytes.get(), counters.waits.get()};
}

void StagingBorrower::review(const Outlook& outlook) {
  if (!is_lent_ || now() - since_ < StagingPool::turn) return;
  if (outlook.is_awaited) {
    if (recall_ != Recall::demanded) recall(Recall::demanded);
  } else if (recall_ == Recall::demanded) {
    withdraw_recall();
  } else if (recall_ == Recall::none && now() >= undisturbed_until_ && is_ill_sized(outlook)) {
    recall(Recall::requested);
  }
}

bool StagingBorrower::is_ill_sized(const Outlook& outlook) {
  if (outlook.is_scarce || size() > std::max(2 * outlook.share, 2 * least_)) return true;
  const Sample latest = sample();
  const bool has_waited = std::exchange(last_sample_.waits, latest.waits) != latest.waits;
  const std::uint64_t within_reach = std::min({most_, outlook.share, size() + outlook.room});
  if (has_waited && size() < most_ && within_reach >= std::min(2 * size(), most_)) {
    appetite_ = 4 * size();
    return true;
  }
  if (latest.time - last_sample_.time < std::chrono::seconds(2)) return false;
  const bool is_idle = latest.moved - std::exchange(last_sample_, latest).moved < size() &&
                       setting_.circuit.staging(setting_.from)->bytes_in_use.get() == 0;
  if (is_idle) appetite_ = 0;
  return is_idle;
}

void StagingBorrower::recall(Recall how) {
  recall_ = how;
  order(worker::Step::recall);
  if (how == Recall::requested) {
    return timer_.after(std::chrono::seconds(1), [this] {
      undisturbed_until_ = now() + std::chrono::seconds(10);
      withdraw_recall();
    });
  }
  timer_.after(setting_.ticket.settings->close_timeout, [this] {
    setting_.fail({Reason::memory_limit,
                   "its unfinished requests held staging for the whole of close_timeout while "
                   "other connections waited for it; raise memory_limit"});
  });
}

void StagingBorrower::withdraw_recall() {
  recall_ = Recall::none;
  timer_.cancel();
  order(worker::Step::keep);
}

}  // namespace ibrelay::control
