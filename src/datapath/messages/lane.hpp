#pragma once

#include <vector>

#include "datapath/task.hpp"

namespace ibrelay::datapath {

/// One direction of a connection in messages mode. Its slots form a ring: each is received into,
/// sent from, and reposted once that send is acknowledged. The CPU never touches their bytes.
class Lane final : public Task {
 public:
  Lane(std::uint64_t connection, Cqs cqs, Side from, Leg ingress, Leg egress, Slots slots);

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void flush() override;
  void take(Step step, Side side) override;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }

 private:
  enum class Mode : std::uint8_t {
    holding,  ///< The far leg is not up yet.
    forwarding,
    blocked,     ///< The far leg has ended, but its QP may still read the slots.
    discarding,  ///< Receive and count, so that the surviving peer cannot block.
  };

  std::size_t forward(std::span<const ibv_wc> completions);
  std::uint32_t fill(SendRequests::Entry& entry, const ibv_wc& arrival) const;
  void enqueue(ibv_send_wr* first, ibv_send_wr* last, std::size_t count);
  void post_sends(ibv_send_wr* first, ibv_send_wr* last, std::size_t count);
  void refuse_sends(const ibv_send_wr* first, const ibv_send_wr* refused, int code);

  std::size_t recycle(std::uint32_t last_slot);
  std::uint32_t confirm(std::uint32_t last_slot);
  void repost(std::uint32_t count);
  void refuse_receives(int code);

  std::size_t complete_slowly(const ibv_wc& completion);
  void hold_or_discard(const ibv_wc& arrival);
  void fail(const ibv_wc& completion);

  void open();
  void probe();
  void discard();

  Mode mode_ = Mode::holding;
  bool reposting_ = true;
  /// The ingress leg has ended, and control waits to hear that everything was delivered.
  bool finishing_ = false;
  bool probing_ = false;
  Side from_;

  /// The ring: `free_` slots from `next_free_` await reposting, and sends in flight follow them.
  std::uint32_t next_free_ = 0;
  std::uint32_t free_;
  std::uint32_t last_confirmed_ = 0;

  /// Sends made of this batch's arrivals.
  std::uint32_t chain_length_ = 0;
  ibv_send_wr* chain_first_ = nullptr;
  ibv_send_wr* chain_last_ = nullptr;

  Leg ingress_;
  Leg egress_;
  Slots slots_;
  Traffic traffic_;
  std::vector<ibv_wc> held_;
};

}  // namespace ibrelay::datapath
