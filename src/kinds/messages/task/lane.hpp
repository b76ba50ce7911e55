#pragma once

#include <memory>
#include <vector>

#include "base/os/pages.hpp"
#include "worker/buffer_lease.hpp"

namespace ibrelay::worker {

/// One direction of a connection in messages mode. Its slots form a ring: each is received into,
/// sent from, and reposted once that send is acknowledged. The CPU never touches their bytes,
/// unless it is told to send small messages inline.
///
/// Both work queues complete in order, so a count shows which slot a completion is for. The
/// sequence in a wr_id is the low 16 bits of its message's number.
class Lane : public Task {
 public:
  /// Its functions are called on the control thread, and answer stop_leg() and drain_leg().
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_leg_stopped() {}
    virtual void on_leg_drained() {}
  };

  struct Wiring {
    Side from;
    Leg ingress;
    Leg egress;
    Slots slots;
    /// The longest message to send inline, or zero for none.
    std::uint32_t inline_size;
    /// If this is more than `slots` has, the lane leases so many slots while it is busy.
    std::uint32_t window;
    Observer* observer;
  };

  static std::unique_ptr<Lane> make(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void on_lease(const LeaseCommand& command) override;
  /// One leg has ended, so the lane posts nothing more on it.
  void stop_leg(Side ended);
  /// That leg's QP is now in error. The lane answers once the leg's messages have been delivered.
  void drain_leg(Side ended);

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  /// How many slots the lane uses now. Any thread may ask.
  [[nodiscard]] std::uint32_t window() const { return static_cast<std::uint32_t>(in_use_.get()); }

 private:
  /// Adds the work queues, and passes them to the members below that take `receives` or `sends`.
  template <typename IngressPath, typename EgressPath, bool inlines>
  class On;
  template <typename IngressPath, typename EgressPath>
  using Plain = On<IngressPath, EgressPath, false>;
  template <typename IngressPath, typename EgressPath>
  using Inlining = On<IngressPath, EgressPath, true>;

  enum class Mode : std::uint8_t {
    holding,  ///< The far leg is not up yet.
    forwarding,
    blocked,     ///< The far leg has ended, but its QP may still read the slots.
    discarding,  ///< Receive and count, so that the surviving peer cannot block.
  };

  /// How the slots of acknowledged sends are reposted.
  enum class Recycling : std::uint8_t {
    /// At once, by moving the doorbell record over WQEs that already name them.
    by_record,
    /// At once, by posting receives.
    by_posting,
    /// By flush(), which looks at rate limits, the lease and whether the lane is closing.
    in_flush,
  };

  Lane(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void forward_one(auto& sends, std::uint64_t work_id, std::uint32_t length, bool posts_now,
                   WorkerContext& shared);
  template <bool inlines>
  std::size_t forward(auto& sends, std::span<const ibv_wc> completions);
  std::size_t forward(auto& sends, mlx5::Run run, WorkerContext& shared);
  template <bool inlines>
  std::uint32_t add_send(auto& chain, const ibv_wc& arrival, ibv_sge buffer) const;
  void end_chain(auto& sends, auto& chain, std::uint32_t count, std::uint64_t bytes, bool posts_now,
                 WorkerContext& shared);
  void settle_chain(auto& sends);
  [[nodiscard]] std::uint32_t held_in(const auto& sends) const;
  void post(auto& chain, std::uint32_t count);
  void post_held(auto& sends);
  void count_post(queues::PostError post_error, std::uint32_t count);
  void refuse_sends(queues::PostError post_error);

  [[nodiscard]] std::uint64_t address_of(std::uint32_t slot) const;
  bool count_arrivals(std::uint32_t count, std::uint64_t bytes);
  std::uint32_t confirm_through(std::uint16_t sequence);
  std::uint64_t grant(std::uint32_t count);
  void repost(auto& receives, std::uint32_t count, std::uint32_t size);
  [[nodiscard]] bool repeats_in(const auto& receives) const;
  void repost_free_slots(auto& receives);
  void refuse_receives(int code);
  void choose_recycling(const auto& receives);
  void recycle_in_flush();
  void report_if_delivered();

  bool resize(auto& receives, auto& sends);
  void start_ring(const Slots& slots);
  [[nodiscard]] bool uses_whole_window() const { return slot_count_ == full_window_; }
  [[nodiscard]] bool uses_lease() const { return first_slot_ != own_slots_.base; }

  std::size_t complete_slowly(const ibv_wc& completion);
  void hold_or_discard(const ibv_wc& arrival);
  void fail(const ibv_wc& completion);

  void take_step(auto& sends, Step step);
  void open(auto& sends);
  void probe(auto& sends);

  Side from_;
  bool reposting_ = true;
  /// The ingress leg has ended, and control waits to hear that everything was delivered.
  bool finishing_ = false;
  bool probing_ = false;
  /// The slots that await reposting. They follow the posted ones, and sends in flight follow them.
  std::uint32_t free_ = 0;
  std::uint32_t inline_size_;
  std::uint32_t full_window_;
  /// How many receives had been posted when the lane began to use its present ring of slots.
  std::uint64_t ring_started_at_ = 0;
  PerSide<std::uint32_t> own_lkeys_{};
  /// What arrived before the lane was opened.
  std::vector<ibv_wc> early_arrivals_;
  BufferLease lease_;
  Observer& observer_;

  // These 48 bytes put the end of `traffic_` at the start of a cache line. That line and the next,
  // which has the work queues, are all that a message touches on the direct path.
  alignas(os::cache_line) Slots own_slots_;
  PerSide<const ibv_qp*> qps_{};
  Counter in_use_;
  [[no_unique_address]] Traffic traffic_;

  Mode mode_ = Mode::holding;
  Recycling recycling_ = Recycling::in_flush;
  /// A chain's slots come back only when all of it is acknowledged. So a chain takes at most half
  /// the window, and the sender can fill one half while the other is on its way.
  std::uint8_t longest_chain_ = 0;
  /// Sends made of this batch's arrivals, which the send queue holds until flush(). A ring counts
  /// its own.
  std::uint8_t held_sends_ = 0;
  /// The ring of slots in use, which is `own_slots_` or a leased one.
  std::byte* first_slot_ = nullptr;
  std::uint32_t stride_;
  std::uint16_t slot_count_ = 0;
  std::uint16_t next_arrival_ = 0;
};

}  // namespace ibrelay::worker
