#pragma once

#include <memory>

#include "kinds/tunnel/task/companion_task.hpp"
#include "worker/buffer_lease.hpp"

namespace ibrelay::worker {

/// Executes one program's requests on its peer's QP.
///
/// The host pushes each descriptor to the lane's companion. If there is no room for it, the lane
/// drops it, and later fetches it from the host's ring. So a lane's backlog stays on its host.
///
/// A request leaves the backlog as it is split into chunks, which pass through these stages in
/// order:
///
///   queued     it has its staging memory, and its payload is inline or is being pulled
///   forwarded  its request is posted on the far QP
///   completed  the far end has it
///   answered   what it fetched, and the acknowledgement of a signalled request, are posted
///   retired    what it fetched, and the acknowledgement of a message, have arrived
///
/// A lane is *settled* while it has no backlog and uses no staging, so that every chunk has been
/// forwarded. Each completion then takes its own chunks through their next stages. Otherwise
/// flush() looks at every stage.
///
/// On a direct connection, a send completes before the reply to it arrives, and programs rely on
/// that. Here the two reach the program on different QPs. So a message waits until the opposite
/// lane has retired every signalled message that its sender had received.
class TunnelLane : public Task {
 public:
  /// Reports that the lane has drained, or that its next request has failed and all earlier ones
  /// have finished.
  struct Stopped {
    Side from;
    ibv_wc_status status;
    /// The status came from the peer's fabric, and not from a check of the request.
    bool at_far_end;
  };
  /// Its functions are called on the control thread.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_secret_posted(Side to) = 0;
    virtual void on_opened(Side from) = 0;
    virtual void on_stopped(const Stopped& stop) = 0;
    /// The lane has no request left on the near QP, and will post none. The host has, or will have,
    /// the results of its first `completed` requests.
    virtual void on_near_side_closed(Side from, std::uint32_t completed) = 0;
  };

  struct Wiring {
    Side from;
    DataPath near_path;
    Leg far;
    std::uint32_t window;
    std::uint32_t max_message_size;
    Observer* observer;
  };
  /// The lane's name in descriptors, and the host's ring of them.
  struct Source {
    std::uint32_t lane;
    wire::DescriptorRing ring;
  };
  /// A secret, and where in the far host's memory to write it.
  struct Proof {
    wire::Secret secret;
    std::uint64_t address;
    std::uint32_t key;
  };

  /// Even the smallest window has room for several chunks of a long transfer.
  static std::uint32_t far_depth(std::uint32_t window) { return std::max(window, 8U); }

  static std::unique_ptr<TunnelLane> make(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  /// Both lanes must run on one worker.
  static void pair(TunnelLane& one, TunnelLane& other) {
    one.opposite_ = &other;
    other.opposite_ = &one;
  }

  void on_step(Step step) override;
  void on_lease(const LeaseCommand& command) override;

  virtual void write_secret(const Proof& proof) = 0;
  /// Call this after the far QP has been reset.
  virtual void restart_far_queue() = 0;
  void open(CompanionTask& companion, const Source& source);
  /// Ends the lane's use of the host's memory, and its acknowledgements. It still forwards the
  /// payloads that it has.
  void close_near_side();

  // These are for the companion.
  /// The lane keeps the descriptor's slot, or frees it.
  virtual void receive(const wire::Descriptor& descriptor) = 0;
  void on_near_done(CompanionTask::Work work, std::uint32_t position);
  void lose_companion();
  void request_relief();
  bool& is_waiting_for(CompanionTask::Resource resource) { return is_waiting_for_[resource]; }

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] const StagingCounters& staging() const { return counters_; }
  /// Counts the blocks that the lane has taken from leases.
  [[nodiscard]] const Counter& lease_uses() const { return lease_uses_; }

 private:
  /// Staging holds this many chunks of a long transfer, so that both fabrics work at once.
  static constexpr std::uint32_t chunks_in_staging = 4;

  /// A block of the companion's staging, or of the lane's lease.
  struct Block : StagingPool::Block {
    bool is_leased = false;
  };
  struct Request {
    const wire::Descriptor* descriptor;
    /// The descriptor is in a block of staging, and not in one of the companion's slots.
    bool is_fetched = false;
    /// Of the requests that were fetched together, only the last has the block's units.
    Block block;
  };
  struct Chunk {
    enum Flag : std::uint8_t {
      is_last = 1,
      acknowledges = wire::Descriptor::signalled,
      pulls = 4,
      pushes = 8,
      is_message = 16,
      is_fetched = 32,
    };
    static_assert(acknowledges == 2);

    [[nodiscard]] bool has(unsigned any) const { return (flags & any) != 0; }
    [[nodiscard]] Request request() const { return {descriptor, has(is_fetched), fetched_into}; }

    /// The request's last chunk frees this when it is answered.
    const wire::Descriptor* descriptor;
    std::uint8_t flags;
    Block fetched_into;
    /// If it pulls or pushes, these give its staging, and its range of the request's bytes.
    Block block;
    /// A message is never split, so once it is forwarded, it has its number among the lane's
    /// messages in place of an offset.
    union {
      std::uint32_t offset;
      std::uint32_t message_number;
    };
    std::uint32_t length;
  };
  using Phase = CompanionTask::Phase;
  enum class NearSide : std::uint8_t { unopened, open, closing, awaiting_last, closed };

  /// Adds the work queues, and passes them to the members below that post.
  template <typename NearPath, typename FarPath>
  class On;

  TunnelLane(std::uint64_t connection, Cqs cqs, const Wiring& wiring);

  void unsettle() {
    is_settled_ = false;
    flush_later();
  }
  void settle();
  [[nodiscard]] std::uint32_t backlog_end() const { return next_request_ + backlog_.size(); }
  [[nodiscard]] bool has_backlog() const { return !backlog_.empty() || dropped_ != 0; }
  /// How many more requests the lane may take before it has answered one.
  [[nodiscard]] std::uint32_t room() const {
    return static_cast<std::uint32_t>(traffic_.granted.get()) - backlog_end();
  }
  void enqueue(const wire::Descriptor& descriptor);
  bool admit(const wire::Descriptor& descriptor);
  void on_far_done(auto& companion, std::uint16_t sequence);
  void fail_far_side(std::uint16_t sequence, ibv_wc_status status);
  void refuse(const char* fault);

  template <Phase phase>
  void answer(auto& companion);
  bool push_result(auto& companion);
  void add_transfers(auto& companion, const Chunk& chunk, ibv_wr_opcode opcode);
  void await_answer(auto& companion, std::uint32_t end);
  void release(auto& companion, const Request& request) {
    if (!request.is_fetched) [[likely]] {
      companion.count_unkept_slot();
      companion.free_slot(*request.descriptor);
    } else if (request.block.units != 0) {
      give_back(TunnelStaging::descriptors, request.block);
      --fetched_blocks_;
    }
  }
  void retire(bool has_staging) {
    const std::uint32_t end = answers_awaited_ == 0 ? answered_ : arrived_;
    const std::uint32_t count = end - chunks_.begin_position();
    // Only a staged request can have several chunks.
    traffic_.confirmed.add(has_staging ? free_staging(end) : count);
    chunks_.drop(count);
  }
  /// Frees what the chunks before `end` have staged. Returns how many requests end in them.
  std::uint32_t free_staging(std::uint32_t end);
  Chunk& queue_inline_chunk(const wire::Descriptor& descriptor);
  void queue_chunks(auto& companion);
  bool may_begin(const wire::Descriptor& descriptor);
  [[nodiscard]] std::uint32_t next_chunk_length(const wire::Descriptor& descriptor) const;
  bool has_tokens_for_next_chunk(const wire::Descriptor& descriptor);
  Chunk* queue_staged_chunk(const wire::Descriptor& descriptor, auto& companion);
  /// Whether a message must wait for the opposite lane.
  bool waits_for_opposite(const wire::Descriptor& descriptor);
  /// Whether the host has the acknowledgements of the signalled ones among the first `messages`.
  [[nodiscard]] bool has_acknowledged(std::uint32_t messages) const;
  void forward(auto& far_sends);
  bool add_request(auto& chain, Chunk& chunk, const wire::Descriptor& descriptor, ibv_sge buffer);
  void post(auto& chain);
  void count_post(queues::PostError error);
  void fetch(auto& companion);
  void accept_fetched();
  void finish_unusual_flush(auto& companion);
  void report_near_side_closed();
  void report_if_stopped();
  void leave_companion();

  [[nodiscard]] TunnelStaging& staging_of(Block block) {
    return block.is_leased ? *leased_ : companion_->staging();
  }
  /// Absent if there is no room now. The lane is then flushed when there may be.
  std::optional<Block> take(TunnelStaging::Use use, std::uint32_t length);
  void give_back(TunnelStaging::Use use, Block block);
  void drop_backlog();
  void request_lease();
  void return_lease();

  // What every request touches comes first.
  CompanionTask* companion_ = nullptr;
  TunnelLane* opposite_ = nullptr;
  std::uint32_t name_ = 0;
  std::uint32_t window_;
  /// Requests are numbered from zero. This is the first that has not been split completely.
  std::uint32_t next_request_ = 0;

  /// Each position is that of the first chunk that has yet to reach its stage.
  Ring<Chunk> chunks_;
  std::uint32_t pulled_ = 0;
  std::uint32_t forwarded_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t answered_ = 0;
  /// While answers are on their way to the host, the chunks from `arrived_` on cannot be retired.
  std::uint32_t answers_awaited_ = 0;
  std::uint32_t arrived_ = 0;
  std::uint32_t staged_bytes_ = 0;

  Side from_;
  NearSide near_side_ = NearSide::unopened;
  bool is_settled_ = false;
  /// The last request on the far QP needs a completion, even if the next never has one.
  bool is_last_awaited_ = false;
  /// The lane is failing, draining or closing, or must return a lease.
  bool is_unusual_ = false;
  bool is_opposite_at_barrier_ = false;
  /// Under a rate limit: the next chunk has been charged, though it may yet wait for staging.
  bool has_tokens_ = false;
  bool far_failed_ = false;
  bool is_draining_ = false;
  Traffic traffic_;

  std::uint32_t messages_forwarded_ = 0;
  /// Counts of the opposite lane's messages: those for which this lane's next message waits, and
  /// those that are known to need no wait.
  std::uint32_t barrier_ = 0;
  std::uint32_t passed_barrier_ = 0;

  /// The requests from `next_request_` on, of which `split_bytes_` are in chunks already. Those
  /// from position `ready_` on are being fetched, or are behind some that are.
  Ring<Request> backlog_;
  std::uint32_t ready_ = 0;
  std::uint32_t split_bytes_ = 0;
  /// How many requests the host is known to have posted beyond those.
  std::uint32_t dropped_ = 0;
  /// The position after the requests that are being fetched.
  std::uint32_t fetch_end_ = 0;
  std::uint32_t fetched_blocks_ = 0;
  bool is_fetching_ = false;
  bool has_reported_stop_ = false;
  std::array<bool, CompanionTask::resource_count> is_waiting_for_{};
  /// The status of the first request that has failed.
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  std::uint32_t max_message_size_;
  wire::DescriptorRing ring_;
  /// The length of a message that waits for a lease, or zero.
  std::uint32_t length_to_lease_ = 0;
  BufferLease lease_;
  std::optional<TunnelStaging> leased_;
  Observer* observer_;
  StagingCounters counters_;
  Counter lease_uses_;
};

}  // namespace ibrelay::worker
