#include "control/memory/staging_lease.hpp"

#include "control/memory/staging_pool.hpp"

namespace ibrelay::control {

void StagingLease::on_request(const worker::LeaseRequest& request) {
  constexpr std::uint64_t first_size = os::huge_page_size;
  // The least size only grows, because a lease that is too small for a later request must be
  // returned, which sends the connection to the back of the queue.
  least_ = std::max(least_, os::round_up(request.least, os::page_size));
  most_ = os::round_up(request.most, os::page_size);
  wanted_size_ = std::min(std::max({wanted_size_, first_size, 2 * least_}), most_);
  join_pool();
}

void StagingLease::join_pool() {
  is_in_pool_ = true;
  since_ = now();
  pool_.join(*this);
  if (size() == 0) ++route().memory.shortages;
}

void StagingLease::leave_pool() {
  if (std::exchange(is_in_pool_, false)) pool_.leave(*this);
}

void StagingLease::grant_from(const PoolState& pool) {
  const std::uint64_t fair = std::min({wanted_size_, pool.share, pool.room});
  grant(std::max(least_, fair - fair % os::page_size));
}

void StagingLease::on_granted() {
  is_granted_ = true;
  since_ = now();
  failing_since_ = os::never;
  last_sample_ = sample();
}

void StagingLease::on_failure(const Error& error) {
  leave_pool();
  failing_since_ = std::min(failing_since_, now());
  if (now() - failing_since_ >= owner_.ticket.settings->close_timeout) {
    return owner_.fail({Reason::out_of_resources, error.what()});
  }
  wanted_size_ = least_;
  timer_.after(StagingPool::turn, [this] { join_pool(); });
}

void StagingLease::on_returned() {
  is_granted_ = false;
  recall_ = Recall::none;
  Lease::on_returned();
}

void StagingLease::on_unmapped(bool is_wanted_again) {
  leave_pool();
  if (is_wanted_again) return;
  least_ = 0;
  pool_.serve();
}

void StagingLease::stop() {
  Lease::stop();
  leave_pool();
}

StagingLease::Sample StagingLease::sample() const {
  const worker::StagingCounters& counters = *owner_.circuit.staging(owner_.from);
  return {now(), counters.pulled_bytes.get() + counters.pushed_bytes.get(), counters.waits.get()};
}

void StagingLease::review(const PoolState& pool) {
  if (!is_granted_ || now() - since_ < StagingPool::turn) return;
  if (pool.is_awaited) {
    if (recall_ != Recall::demanded) recall(Recall::demanded);
  } else if (recall_ == Recall::demanded) {
    cancel_recall();
  } else if (recall_ == Recall::none && now() >= no_resize_until_ && needs_resizing(pool)) {
    recall(Recall::requested);
  }
}

bool StagingLease::needs_resizing(const PoolState& pool) {
  if (pool.is_scarce || size() > std::max(2 * pool.share, 2 * least_)) return true;
  const Sample latest = sample();
  const bool has_waited = std::exchange(last_sample_.waits, latest.waits) != latest.waits;
  const std::uint64_t largest_possible = std::min({most_, pool.share, size() + pool.room});
  if (has_waited && size() < most_ && largest_possible >= std::min(2 * size(), most_)) {
    wanted_size_ = 4 * size();
    return true;
  }
  if (latest.time - last_sample_.time < std::chrono::seconds(2)) return false;
  const bool is_idle = latest.moved - std::exchange(last_sample_, latest).moved < size() &&
                       owner_.circuit.staging(owner_.from)->bytes_in_use.get() == 0;
  if (is_idle) wanted_size_ = 0;
  return is_idle;
}

void StagingLease::recall(Recall how) {
  recall_ = how;
  order(worker::LeaseCommand::Kind::recall);
  if (how == Recall::requested) {
    return timer_.after(std::chrono::seconds(1), [this] {
      no_resize_until_ = now() + std::chrono::seconds(10);
      cancel_recall();
    });
  }
  timer_.after(owner_.ticket.settings->close_timeout, [this] {
    owner_.fail({Reason::memory_limit,
                 "its unfinished requests held staging for the whole of close_timeout while "
                 "other connections waited for it; raise memory_limit"});
  });
}

void StagingLease::cancel_recall() {
  recall_ = Recall::none;
  timer_.cancel();
  order(worker::LeaseCommand::Kind::cancel_recall);
}

}  // namespace ibrelay::control
