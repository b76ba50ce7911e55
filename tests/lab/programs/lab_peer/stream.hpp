#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"
#include "options.hpp"

namespace lab {

/// What the streams on one device share.
struct Device {
  explicit Device(ibv_context* context)
      : domain(context), channel(context), pattern_region(domain, pattern(), 0) {}

  ibrelay::ProtectionDomain domain;
  ibrelay::CompletionChannel channel;
  ibrelay::MemoryRegion pattern_region;
};

struct Counts {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

/// The QP of one connection: it sends its half of a plan and checks the other half.
class Stream {
 public:
  /// Its CQ's context is the id.
  Stream(const Options& options, const Plan& plan, const Device& device, rdma_cm_id* id);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { rdma_destroy_qp(id_); }

  void set_rnr_timer() const;
  /// Takes every waiting completion, and asks to be woken for the next.
  void poll();
  void send_more();
  void repost();
  /// Makes the next message the last of an endless stream.
  void wind_down() { winding_down_ = true; }

  [[nodiscard]] bool is_whole() const {
    return sent_.messages == to_send_ && received_.messages == to_receive_;
  }
  [[nodiscard]] const Counts& sent() const { return sent_; }
  [[nodiscard]] const Counts& received() const { return received_; }
  /// The first failed completion, if any.
  [[nodiscard]] ibv_wc_status failure() const { return failure_; }
  /// What was wrong with the first bad message, if any.
  [[nodiscard]] const std::string& corruption() const { return corruption_; }

 private:
  using Clock = std::chrono::steady_clock;

  void post_send();
  void post_receive();
  void complete(const ibv_wc& completion);
  void check(const ibv_wc& completion);
  std::byte* buffer_for(std::uint64_t number) {
    return buffers_.data() + number % options_.depth * buffer_size_;
  }

  const Options& options_;
  const Plan plan_;
  const Device& device_;
  rdma_cm_id* id_;
  std::uint32_t buffer_size_;
  std::vector<std::byte> buffers_;
  ibrelay::MemoryRegion region_;
  ibrelay::CompletionQueue queue_;

  std::uint32_t to_send_;
  std::uint32_t to_receive_;
  std::uint32_t sends_posted_ = 0;
  std::uint32_t receives_posted_ = 0;
  Counts sent_;
  Counts received_;
  Clock::time_point next_send_;
  Clock::time_point next_repost_;
  bool winding_down_ = false;
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  std::string corruption_;
};

}  // namespace lab
