#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "ibrelay/verbs.hpp"

namespace ibrelay {

/// The failure that a completion reports, with its likely remedy. `call` names the operation.
Error completion_error(std::string_view call, ibv_wc_status status);

/// Throws completion_error unless the work succeeded.
inline void check_completion(const ibv_wc& completion, std::string_view call = "work request") {
  if (completion.status != IBV_WC_SUCCESS) throw completion_error(call, completion.status);
}

namespace detail {

[[noreturn]] void throw_error(const char* call, int code);

/// The CQ of one work queue. Each post reserves an entry, which is released when its completion is
/// polled, so the CQ cannot overrun.
class CountedQueue {
 public:
  CountedQueue(const CompletionChannel& channel, std::uint32_t depth);

  [[nodiscard]] ibv_cq* get() const noexcept { return queue_.get(); }
  [[nodiscard]] std::uint32_t room() const noexcept { return room_; }
  [[nodiscard]] std::uint32_t outstanding() const noexcept { return depth_ - room_; }

  /// `post_one` posts a single request that will complete here, and returns an errno value.
  void post(const char* call, auto post_one) {
    if (room_ == 0) throw_error(call, ENOBUFS);
    if (const int code = post_one()) throw_error(call, code);
    --room_;
  }

  std::span<ibv_wc> poll(std::span<ibv_wc> completions) {
    const int count = ibv_poll_cq(get(), static_cast<int>(completions.size()), completions.data());
    if (count < 0) throw_error("ibv_poll_cq", EIO);
    room_ += static_cast<std::uint32_t>(count);
    return completions.first(static_cast<std::size_t>(count));
  }

  void arm() const;

 private:
  CompletionQueue queue_;
  std::uint32_t depth_;
  std::uint32_t room_;
};

}  // namespace detail
}  // namespace ibrelay
