#pragma once

#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>

#include "fabric/random.hpp"

namespace ibrelay::model {

/// Time since the fabric was made.
using Time = Duration;
using Action = std::function<void()>;

/// Actions in order of time, and then of arrival.
class Agenda {
 public:
  void add(Time due, Action action) {
    entries_.push_back({due, added_++, std::move(action)});
    std::ranges::push_heap(entries_, is_later);
  }

  [[nodiscard]] Time next_due() const {
    return entries_.empty() ? Time::max() : entries_.front().due;
  }

  Action take() {
    std::ranges::pop_heap(entries_, is_later);
    Action action = std::move(entries_.back().action);
    entries_.pop_back();
    return action;
  }

 private:
  struct Entry {
    Time due;
    std::uint64_t order;
    Action action;
  };

  static bool is_later(const Entry& left, const Entry& right) {
    return std::tie(left.due, left.order) > std::tie(right.due, right.order);
  }

  std::vector<Entry> entries_;
  std::uint64_t added_ = 0;
};

}  // namespace ibrelay::model
