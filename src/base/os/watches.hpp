#pragma once

#include <functional>
#include <unordered_map>

#include "base/os/descriptor.hpp"

namespace ibrelay::os {

/// Descriptors, each with an action that serve() runs when the descriptor is readable.
class Watches {
 public:
  void add(int descriptor, std::function<void()> action) {
    poller_.add(descriptor);
    actions_[descriptor] = std::move(action);
  }
  void add_for_writing(int descriptor, std::function<void()> action) {
    poller_.add_for_writing(descriptor);
    actions_[descriptor] = std::move(action);
  }
  void remove(int descriptor) {
    poller_.remove(descriptor);
    actions_.erase(descriptor);
  }

  void serve() {
    for (const int descriptor : poller_.ready()) {
      const auto found = actions_.find(descriptor);
      if (found == actions_.end()) continue;
      // The action is copied, because it may remove itself while it runs.
      const std::function<void()> action = found->second;
      action();
    }
  }
  [[nodiscard]] int fd() const { return poller_.fd(); }

 private:
  Poller poller_;
  std::unordered_map<int, std::function<void()>> actions_;
};

}  // namespace ibrelay::os
