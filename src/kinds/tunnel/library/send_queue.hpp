#pragma once

#include <vector>

#include "base/os/pages.hpp"
#include "kinds/tunnel/library/companion.hpp"
#include "kinds/tunnel/library/qp.hpp"

namespace ibrelay::host {

/// The send queue of a QP whose peer is on the other fabric. Each request becomes a descriptor in a
/// ring that the relay may read, and is also pushed to the relay on a companion.
class SendQueue final : public QpOps {
 public:
  struct Progress {
    bool has_failed;
    /// Counts of requests. One is retired when it, or a later one, has been given its completion.
    std::uint32_t posted;
    std::uint32_t retired;
  };

  /// Throws Error.
  SendQueue(const Qp& qp, Cq& cq, Cq& receive_cq);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue() override;

  int post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) override;
  [[nodiscard]] bool has_room_for(std::size_t count) const override;

  /// Accepts posts from now on. Call this when the program's QP reaches RTS.
  void allow_posts();
  /// Takes a lane of the companion, and returns its value for Descriptor::lane. `id` is the QP's.
  std::uint32_t join(Companion& companion, std::uint32_t id);
  /// Pushes the descriptors of earlier and later posts. Call this once the relay has opened the
  /// lane.
  void open();
  /// Takes the acknowledgements that have come, and gives up the lane. Posts are still accepted,
  /// and their requests wait for fail().
  void leave();
  /// Fails the program's QP. Requests before number `completed` succeeded, that one gets `status`,
  /// and the rest are flushed.
  void fail(std::uint32_t completed, ibv_wc_status status);
  /// Returns the counts. It also detects a failed companion.
  Progress progress();
  /// Whether a signalled request before number `end` has not been given its completion.
  [[nodiscard]] bool owes_completion_before(std::uint32_t end) const;

  [[nodiscard]] std::uint32_t depth() const { return depth_; }
  [[nodiscard]] wire::DescriptorRing ring() const {
    return {reinterpret_cast<std::uintptr_t>(slots_), region_->rkey, mask_ + 1, slot_size_};
  }

  // The caller of these holds the CQ's lock.
  /// Completes up to `count` signalled requests, and returns how many there were.
  std::uint32_t acknowledge(std::uint32_t count);
  /// Pushes what the companion had no room for.
  void push_backlog();
  void stop_pushing();
  void on_companion_failed();

 private:
  /// In `deferred`, the companion has been full, and will call push_backlog().
  enum class State : std::uint8_t { waiting, open, deferred, closed, failed };
  struct Entry {
    std::uint64_t wr_id;
    std::uint32_t length;
    std::uint8_t opcode;
    std::uint8_t flags;

    [[nodiscard]] bool is_signalled() const { return (flags & IBV_SEND_SIGNALED) != 0; }
  };

  [[nodiscard]] wire::Descriptor& descriptor_at(std::uint32_t number) const {
    return *reinterpret_cast<wire::Descriptor*>(slots_ + std::size_t{number & mask_} * slot_size_);
  }
  bool add_fast(const ibv_send_wr& request);
  int add(const ibv_send_wr& request);
  [[nodiscard]] int errno_for(const ibv_send_wr& request) const;
  void begin_request(wire::Descriptor& descriptor, const ibv_send_wr& request, unsigned flags,
                     std::uint32_t length);
  void add_payload(const ibv_send_wr& request, unsigned flags, std::uint64_t length,
                   wire::Descriptor& descriptor);
  [[nodiscard]] const std::byte* bytes_of(const ibv_sge& entry, bool is_inline) const;
  void note_fence(unsigned flags);
  bool copy_payload(const ibv_send_wr& request, bool is_inline, std::byte* to) const;
  void describe_segments(const ibv_send_wr& request, std::uint64_t length,
                         wire::Descriptor& descriptor);
  ibv_wc_status list_segments(const ibv_send_wr& request, wire::Descriptor& descriptor) const;
  void push(const wire::Descriptor& descriptor);
  void gather_payload(const ibv_send_wr& request, const wire::Descriptor& descriptor);
  [[nodiscard]] std::uint32_t count_signalled(std::uint32_t end) const;
  void complete(const Entry& entry, ibv_wc_status status);
  void fail_locked(std::uint32_t completed, ibv_wc_status status);
  void flush_requests(ibv_wc_status first_status);

  Cq& cq_;
  Cq& receive_cq_;
  Device& device_;
  Companion* companion_ = nullptr;
  ibv_qp* qp_;
  std::uint32_t qp_number_;
  ibv_qp_cap capacity_;
  std::uint32_t domain_;
  unsigned implied_flags_;
  std::uint32_t depth_;
  std::uint32_t mask_;
  std::uint32_t slot_size_;
  std::uint32_t max_inline_payload_;
  /// The most requests that may be outstanding: none until the QP is ready to send.
  std::uint32_t allowed_ = 0;
  /// The same for add_fast(). It is zero unless the queue is open, and behind no fence.
  std::uint32_t fast_limit_ = 0;
  State state_ = State::waiting;
  /// Whether the companion counts the queue's signalled requests, and has receives for them.
  bool is_acknowledged_ = false;
  bool is_behind_fence_ = false;
  std::uint32_t lane_ = 0;
  /// Each descriptor gives this count, so that no reply overtakes the completion of what it
  /// answers.
  std::atomic<std::uint32_t> messages_received_ = 0;

  std::uint32_t posted_ = 0;
  std::uint32_t retired_ = 0;
  /// While the queue is not open, the number of the first request that has not been pushed.
  std::uint32_t unpushed_ = 0;
  /// One more than the number of the last read or atomic, and of the last one that a fenced request
  /// waits for.
  std::uint32_t after_fetch_ = 0;
  std::uint32_t after_fenced_fetch_ = 0;

  std::vector<Entry> entries_;
  os::Pages pages_;
  std::byte* slots_;
  MemoryRegion region_;
  std::uint32_t local_key_;
};

inline void SendQueue::complete(const Entry& entry, ibv_wc_status status) {
  // By ibv_wr_opcode.
  static constexpr std::array<ibv_wc_opcode, 7> opcodes{
      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
      IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};
  ibv_wc& completion = cq_.append();
  completion.wr_id = entry.wr_id;
  completion.status = status;
  completion.opcode = opcodes[entry.opcode];
  completion.vendor_err = 0;
  completion.byte_len = entry.length;
  completion.qp_num = qp_number_;
  completion.wc_flags = 0;
}

[[gnu::always_inline]] inline std::uint32_t SendQueue::acknowledge(std::uint32_t count) {
  std::uint32_t done = 0;
  std::uint32_t number = retired_;
  for (; done != count && number != posted_; ++number) {
    const Entry& entry = entries_[number & mask_];
    if (!entry.is_signalled()) continue;
    complete(entry, IBV_WC_SUCCESS);
    ++done;
  }
  retired_ = number;
  return done;
}

}  // namespace ibrelay::host
