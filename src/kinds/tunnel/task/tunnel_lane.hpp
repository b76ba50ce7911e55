#pragma once

#include <memory>

#include "kinds/tunnel/task/staging_ring.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"
#include "worker/buffer_lease.hpp"
#include "worker/common/ring.hpp"

namespace ibrelay::worker {

/// Performs one program's requests on its peer's QP.
///
/// Descriptors come on the near QP, from the program's companion. Each is cut into pieces, which
/// pass through these stages in order:
///
///   cut        it has its staging memory, and its payload is inline or is being pulled
///   forwarded  its request is posted on the far QP
///   performed  the far end has it
///   answered   what it fetched, and the acknowledgement of a signalled request, are posted
///   retired    those have arrived
class TunnelLane : public Task {
 public:
  /// The lane has drained; or its next request has failed, and all before it are finished.
  struct Stopped {
    Side from;
    ibv_wc_status status;
    /// The status came from the peer's fabric, and not from a check of the request.
    bool at_far_end;
  };

  struct Wiring {
    Side from;
    Leg near;
    Leg far;
    Slots slots;
    std::span<std::byte> staging;
    std::uint32_t max_message_size;
    /// It is called on the control thread.
    std::function<void(const Stopped&)> on_stopped;
  };

  static std::uint32_t far_depth(std::uint32_t window) { return window + 16; }
  /// A piece needs a request for each of its segments, and one for its acknowledgement.
  static std::uint32_t near_depth(std::uint32_t window) {
    return far_depth(window) + 2 * wire::max_segments;
  }

  static std::unique_ptr<TunnelLane> make(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void on_step(Step step) override;
  void on_lease(const LeaseCommand& command) override;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] const StagingCounters& staging() const { return counters_; }
  /// It rises whenever the lane meets a message that is too long for its own staging.
  [[nodiscard]] const Counter& lease_uses() const { return lease_uses_; }

 private:
  /// Running totals, so that any number of pieces can be settled at once by a subtraction.
  struct Totals {
    std::uint32_t requests = 0;
    std::uint32_t near_requests = 0;
  };
  struct Piece {
    enum Trait : std::uint32_t { pulls = 1, pushes = 2, acknowledges = 4 };

    [[nodiscard]] bool is_staged() const { return (traits & (pulls | pushes)) != 0; }
    [[nodiscard]] bool has_answer() const { return (traits & (pushes | acknowledges)) != 0; }

    const wire::Descriptor* descriptor;
    /// Those of all pieces up to and including this one.
    Totals through;
    std::uint32_t traits;
    /// If it is staged: its part of the request's bytes, and where those are.
    std::uint32_t offset;
    std::uint32_t length;
    StagingRing::Block block;
  };
  /// Adds the work queues, and passes them to the members below that post.
  template <typename NearPath, typename FarPath>
  class On;
  template <typename SendQueue>
  class Chain;

  TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  std::size_t receive(std::span<const ibv_wc> completions);
  void fail(const ibv_wc& completion);
  /// The position after the piece that a completion names.
  [[nodiscard]] std::uint32_t after(const ibv_wc& completion) const;

  [[nodiscard]] std::uint32_t free_near_requests() const {
    return near_depth(slots_.count) - (cut_.near_requests - retired_.near_requests);
  }

  void answer(auto& near_sends);
  void retire();
  void cut_pieces(auto& near_sends);
  void cut_inline_pieces(std::uint64_t end);
  void finish_cutting(std::uint32_t requests);
  bool may_begin(const wire::Descriptor& descriptor);
  [[nodiscard]] std::uint32_t next_piece_length(const wire::Descriptor& descriptor) const;
  bool has_tokens_for_next_piece(const wire::Descriptor& descriptor);
  bool cut_staged_piece(const wire::Descriptor& descriptor, auto& pulls);
  void add_transfers(auto& chain, const Piece& piece, std::uint64_t wr_id, ibv_wr_opcode opcode);
  void forward(auto& far_sends);
  void forward_staged(auto& chain, const Piece& piece, std::uint64_t wr_id);
  void repost(auto& receives);
  void report_if_stopped();

  void request_lease(std::uint32_t length);
  void return_lease();

  Side from_;
  bool open_ = false;
  Slots slots_;
  std::uint32_t max_message_size_;

  /// Requests are counted, and use the slots in turn. Those before `released_` have no more need of
  /// their slots, and `cut_bytes_` of request `uncut_` are in pieces already.
  std::uint64_t released_ = 0;
  std::uint64_t uncut_ = 0;
  std::uint32_t cut_bytes_ = 0;
  std::uint32_t uncut_slot_ = 0;
  std::uint32_t next_posted_slot_ = 0;
  /// Under a rate limit: the next piece has been charged, though it may yet wait for staging.
  bool has_tokens_ = false;
  /// No request from this one on is begun.
  std::uint64_t last_ = UINT64_MAX;

  /// Each position is that of the first piece that has yet to reach its stage.
  Ring<Piece> pieces_;
  std::uint32_t most_pieces_;
  std::uint32_t pulled_ = 0;
  std::uint32_t forwarded_ = 0;
  std::uint32_t performed_ = 0;
  std::uint32_t answered_ = 0;
  std::uint32_t arrived_ = 0;
  /// After the last piece whose answer was posted.
  std::uint32_t awaited_ = 0;
  Totals cut_;
  Totals retired_;
  std::uint32_t forwarded_requests_ = 0;

  /// Why the request after the last one performed has failed.
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  bool far_failed_ = false;
  bool has_reported_stop_ = false;

  StagingArea own_staging_;
  StagingRing staging_;
  BufferLease lease_;
  std::function<void(const Stopped&)> on_stopped_;

  Traffic traffic_;
  StagingCounters counters_;
  Counter lease_uses_;
};

}  // namespace ibrelay::worker
