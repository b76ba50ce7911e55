#include "kinds/datagrams/path_watch.hpp"

#include <bit>
#include <utility>

namespace ibrelay::kinds::datagrams {
namespace {

constexpr auto check_interval = std::chrono::seconds(2);
/// A flow that is meant to be one-way comes down to one path query in this many checks.
constexpr std::uint32_t longest_gap = 16;

}  // namespace

PathWatch::PathWatch(control::Services& services, const cm::Resolve& question,
                     std::function<Signs()> signs, OnPath on_path)
    : question_(question),
      signs_(std::move(signs)),
      on_path_(std::move(on_path)),
      timer_(services.runtime.timers),
      lookup_(services.cm, services.runtime.timers) {
  question_.timeout = check_interval;
  timer_.after(check_interval, [this] { check(); });
}

void PathWatch::check() {
  timer_.after(check_interval, [this] { check(); });
  const Signs before = std::exchange(last_, signs_());
  if (last_.heard != before.heard) {
    doubts_ = 0;
  } else if (last_.in_doubt != before.in_doubt &&
             (std::has_single_bit(++doubts_) || doubts_ % longest_gap == 0)) {
    // Without an answer, the old path is the best that is known.
    lookup_.start(
        question_, [this](const cm::Resolved& found) { on_path_(found.path); },
        [](const cm::Failed& /*failed*/) {});
  }
}

}  // namespace ibrelay::kinds::datagrams
