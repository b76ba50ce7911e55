#include "kinds/datagrams/path_watch.hpp"

#include <bit>
#include <utility>

namespace ibrelay::kinds::datagrams {
namespace {

constexpr auto check_interval = std::chrono::seconds(2);
/// A flow that is one-way by design backs off to one path query in this many checks.
constexpr std::uint32_t longest_gap = 16;

}  // namespace

PathWatch::PathWatch(control::Services& services, const cm::Resolve& request,
                     std::function<Counts()> counts, OnPath on_path)
    : request_(request),
      counts_(std::move(counts)),
      on_path_(std::move(on_path)),
      timer_(services.runtime.timers),
      lookup_(services.cm, services.runtime.timers) {
  request_.timeout = check_interval;
  timer_.after(check_interval, [this] { check(); });
}

void PathWatch::check() {
  timer_.after(check_interval, [this] { check(); });
  const Counts before = std::exchange(last_, counts_());
  if (last_.from_peer != before.from_peer) {
    silent_checks_ = 0;
  } else if (last_.unanswered != before.unanswered &&
             (std::has_single_bit(++silent_checks_) || silent_checks_ % longest_gap == 0)) {
    // Without an answer, the old path is the best that is known.
    lookup_.start(
        request_, [this](const cm::Resolved& found) { on_path_(found.path); },
        [](const cm::Failed& /*failed*/) {});
  }
}

}  // namespace ibrelay::kinds::datagrams
