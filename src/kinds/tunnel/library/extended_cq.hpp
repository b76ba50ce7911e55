#pragma once

#include <infiniband/verbs.h>

#include "kinds/tunnel/library/spin_lock.hpp"

namespace ibrelay::host {

/// Implements ibv_start_poll and the related calls with ibv_poll_cq, so that completions are
/// translated in one place only.
class ExtendedCq {
 public:
  /// The wc_flags that are supported: those whose fields an ibv_wc has too.
  static constexpr std::uint64_t known_fields = IBV_WC_STANDARD_FLAGS;

  explicit ExtendedCq(ibv_cq_ex* handle);
  ExtendedCq(const ExtendedCq&) = delete;
  ExtendedCq& operator=(const ExtendedCq&) = delete;
  ~ExtendedCq();

 private:
  static int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes);
  static int next_poll(ibv_cq_ex* handle);
  template <typename Result, auto field>
  static Result read(ibv_cq_ex* handle);

  ibv_cq_ex* handle_;
  /// Held from ibv_start_poll to ibv_end_poll.
  SpinLock lock_;
  ibv_wc current_{};
};

}  // namespace ibrelay::host
