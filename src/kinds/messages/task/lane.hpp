#pragma once

#include <memory>
#include <vector>

#include "base/os/pages.hpp"
#include "worker/buffer_lease.hpp"

namespace ibrelay::worker {

/// One direction of a connection in messages mode. Its slots form a ring: each is received into,
/// sent from, and reposted once that send is acknowledged. The CPU never touches their bytes,
/// unless it is told to send small messages inline.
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
    resizing,    ///< As forwarding, but each flush() looks at whether to change rings.
    blocked,     ///< The far leg has ended, but its QP may still read the slots.
    discarding,  ///< Receive and count, so that the surviving peer cannot block.
  };

  Lane(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void forward_one(auto& sends, const ibv_wc& arrival, bool holds);
  template <bool inlines>
  std::size_t forward(auto& sends, std::span<const ibv_wc> completions);
  template <bool inlines>
  std::uint32_t add_send(auto& chain, const ibv_wc& arrival, ibv_sge buffer) const;
  void post(auto& chain, std::uint32_t count);
  void hold(auto& sends, auto& chain, std::uint32_t count);
  void post_held(auto& sends);
  void post_held_now(auto& sends);
  void count_post(queues::PostError post_error, std::uint32_t count);
  void refuse_sends(queues::PostError post_error);

  std::uint32_t confirm(std::uint32_t last_slot);
  void repost(auto& receives, std::uint32_t count);
  void repost_free_slots(auto& receives);
  void refuse_receives(int code);
  void report_if_delivered();

  [[nodiscard]] bool is_forwarding() const {
    return mode_ == Mode::forwarding || mode_ == Mode::resizing;
  }
  bool resize(auto& receives, auto& sends);
  void start_ring(const Slots& slots);
  [[nodiscard]] bool uses_lease() const { return slots_.base != own_slots_.base; }
  std::uint32_t confirm_in_old_ring(std::uint32_t last_slot);

  std::size_t complete_slowly(const ibv_wc& completion);
  void hold_or_discard(const ibv_wc& arrival);
  void fail(const ibv_wc& completion);

  void take_step(auto& sends, Step step);
  void open(auto& sends);
  void probe(auto& sends);

  Mode mode_ = Mode::holding;
  bool reposting_ = true;
  /// The ingress leg has ended, and control waits to hear that everything was delivered.
  bool finishing_ = false;
  bool probing_ = false;
  Side from_;

  /// The ring: `free_` slots from `next_free_` await reposting, and sends in flight follow them.
  std::uint32_t next_free_ = 0;
  std::uint32_t free_ = 0;
  std::uint32_t last_confirmed_ = 0;

  /// A chain's slots come back only when all of it is acknowledged. So a chain takes at most half
  /// the window, and the sender can fill one half while the other is on its way.
  std::uint32_t longest_chain_ = 0;
  /// Sends made of this batch's arrivals, which the send queue holds until flush().
  std::uint32_t held_sends_ = 0;
  std::uint32_t inline_size_;

  Slots slots_;
  Traffic traffic_;
  /// What arrived before the lane was opened.
  std::vector<ibv_wc> early_arrivals_;

  Slots own_slots_;
  PerSide<std::uint32_t> own_lkeys_{};
  std::uint32_t full_window_;
  BufferLease lease_;
  Observer& observer_;
  /// Sends still in flight from the lane's own ring. Each holds back a slot of the leased one.
  std::uint32_t old_sends_ = 0;
  Counter in_use_;
};

}  // namespace ibrelay::worker
