#pragma once

#include "control/ports/lookup.hpp"
#include "control/session/services.hpp"

namespace ibrelay::kinds::datagrams {

/// Notices that one peer of a flow has a new LID. Nothing announces that, so the path is looked up
/// again while the peer seems deaf or a stranger is heard, and ever less often.
class PathWatch {
 public:
  /// Counts of datagrams since the flow began.
  struct Signs {
    std::uint64_t heard = 0;
    /// Those sent to the peer, and those that were not taken to be from it.
    std::uint64_t in_doubt = 0;
  };
  using OnPath = std::function<void(const cm::Path&)>;

  PathWatch(control::Services& services, const cm::Resolve& question, std::function<Signs()> signs,
            OnPath on_path);

 private:
  void check();

  cm::Resolve question_;
  std::function<Signs()> signs_;
  OnPath on_path_;
  Signs last_;
  /// How many checks have found doubt since the peer was last heard.
  std::uint32_t doubts_ = 0;
  os::Timer timer_;
  control::Lookup lookup_;
};

}  // namespace ibrelay::kinds::datagrams
