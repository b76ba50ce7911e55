#pragma once

#include "control/ports/lookup.hpp"
#include "control/session/services.hpp"

namespace ibrelay::kinds::datagrams {

/// Notices that one peer of a flow has a new LID. Nothing announces that, so the path is looked up
/// again, at growing intervals, while the peer does not answer or datagrams come from an unknown
/// sender.
class PathWatch {
 public:
  /// Counts of datagrams since the flow began.
  struct Counts {
    std::uint64_t from_peer = 0;
    /// Datagrams that were sent to the peer, or dropped as coming from an unknown sender.
    std::uint64_t unanswered = 0;
  };
  using OnPath = std::function<void(const cm::Path&)>;

  PathWatch(control::Services& services, const cm::Resolve& request, std::function<Counts()> counts,
            OnPath on_path);

 private:
  void check();

  cm::Resolve request_;
  std::function<Counts()> counts_;
  OnPath on_path_;
  Counts last_;
  /// How many checks have found unanswered datagrams since the peer last sent one.
  std::uint32_t silent_checks_ = 0;
  os::Timer timer_;
  control::Lookup lookup_;
};

}  // namespace ibrelay::kinds::datagrams
