#pragma once

#include "kinds/staged/task/transactions.hpp"
#include "worker/common/ring.hpp"

namespace ibrelay::worker {

/// Bounds how many later requests reach the server before one that waits for staging or for its
/// data. It holds the requests from the oldest that the server has yet to see, in order of arrival.
class ReorderWindow {
 public:
  ReorderWindow(std::uint32_t max_overtakes, std::uint32_t max_requests)
      : max_overtakes_(max_overtakes), requests_(max_overtakes + max_requests) {}

  void add(Transaction& request) {
    request.position = requests_.end_position();
    requests_.push(&request);
  }

  /// `request` could go now. Calls `forward` for it and for those that it has held back, as far as
  /// the bound allows.
  void on_ready(Transaction& request, auto forward) {
    request.is_ready = true;
    if (request.position - requests_.begin_position() > max_overtakes_) return;
    forward_if_ready(request.position, forward);
    while (!requests_.empty() && requests_.front() == nullptr) {
      requests_.pop();
      if (requests_.size() > max_overtakes_) {
        forward_if_ready(requests_.begin_position() + max_overtakes_, forward);
      }
    }
  }

 private:
  void forward_if_ready(std::uint32_t position, auto forward) {
    Transaction*& request = requests_.at(position);
    if (std::exchange(request->is_ready, false)) forward(*std::exchange(request, nullptr));
  }

  std::uint32_t max_overtakes_;
  /// Null in the place of a request that has been forwarded.
  Ring<Transaction*> requests_;
};

}  // namespace ibrelay::worker
