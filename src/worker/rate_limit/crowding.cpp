#include "worker/rate_limit/crowding.hpp"

#include <algorithm>
#include <utility>

#include "rdma/queues/queues.hpp"

namespace ibrelay::worker {
namespace {

constexpr std::uint64_t completions_in_sample = 8 * queues::batch_size;
constexpr os::Duration longest_sample = std::chrono::milliseconds(50);

}  // namespace

void Crowding::note_passed(std::uint32_t messages, std::uint64_t client, os::TimePoint now) {
  sample_.passed += messages;
  const std::uint64_t previous = std::exchange(last_client_, client);
  if (previous != client && previous != 0) shared_until_ = now + std::chrono::seconds(1);
}

void Crowding::note_turn(std::uint64_t completions, os::TimePoint now) {
  const bool is_whole_batch = completions >= queues::batch_size;
  if (std::exchange(was_whole_batch_, is_whole_batch) && is_whole_batch) {
    sample_.queued_completions += completions;
    least_price_ = std::min(least_price_, static_cast<double>((now - last_turn_).count()) /
                                              static_cast<double>(completions));
  }
  last_turn_ = now;
  sample_.completions += completions;
  if (sample_.completions < completions_in_sample && now - sample_.began < longest_sample) return;
  adjust(now);
  sample_ = {now};
}

void Crowding::adjust(os::TimePoint now) {
  const auto& [began, completions, queued_completions, passed] = sample_;
  if (now >= shared_until_) {
    price_ = 0;
  } else if (queued_completions == 0) {
    // The longer a sample took to fill, the more room there is.
    price_ *=
        0.98 - 0.2 * std::min(os::in_seconds(now - began) / os::in_seconds(longest_sample), 1.0);
  } else if (8 * passed >= completions) {
    // The fewer that were passed, the more of the crowd is one that no price thins: it came on old
    // credit, or as datagrams.
    const auto part = [this](std::uint64_t count) {
      return std::min(static_cast<double>(count) / static_cast<double>(sample_.completions), 1.0);
    };
    const double rise = (0.05 + part(queued_completions) / 5) * part(2 * passed);
    price_ = std::max(price_, least_price_) * (1 + rise);
  }
}

}  // namespace ibrelay::worker
