#pragma once

#include <vector>

#include "base/os/pages.hpp"
#include "kinds/tunnel/library/qp.hpp"
#include "kinds/tunnel/wire/descriptor.hpp"

namespace ibrelay::host {

/// The send queue of a QP whose peer is on the other fabric. Each request becomes a descriptor on a
/// companion QP.
///
/// The companion's receive CQ is the program's send CQ, and one receive is posted for each
/// completion that the program expects. So completion channels work unchanged, and that CQ needs no
/// extra entries.
class SendQueue final : public QpOps {
 public:
  struct Progress {
    bool has_failed;
    /// Counts of requests. One is retired when its completion, or a later one, has been polled.
    std::uint32_t posted;
    std::uint32_t retired;
  };

  /// Leaves the companion in INIT. Throws Error.
  SendQueue(const Qp& qp, Cq& cq, const wire::Path& path);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue() override;

  int post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) override;
  [[nodiscard]] bool has_room_for(std::size_t count) const override;
  /// Turns a receive completion of the companion into the program's send completion. Returns false
  /// if no request is waiting for one. The caller holds the CQ's lock.
  bool translate(ibv_wc& completion);

  /// Accepts posts from now on. Call this when the program's QP reaches RTS.
  void allow_posts();
  /// Sends the descriptors of earlier and later posts. Call this once the companion is connected.
  void open();
  /// Stops sending descriptors, since the relay takes no more. Posts are still accepted, and their
  /// requests wait for fail().
  void close();
  /// Stops the companion, and fails the program's QP. Requests before number `completed` succeeded,
  /// that one gets `status`, and the rest are flushed.
  void fail(std::uint32_t completed, ibv_wc_status status);
  /// Returns the counts. It also detects a failed companion, and posts deferred descriptors.
  Progress progress();

  /// Whether the companion is too shallow for a full queue, so that descriptors may be deferred.
  [[nodiscard]] bool may_defer_requests() const { return companion_depth_ < entries_.size(); }
  [[nodiscard]] const QueuePair& companion() const { return companion_; }
  [[nodiscard]] std::uint32_t companion_number() const { return companion_number_; }
  [[nodiscard]] std::uint64_t tag() const { return receive_.wr_id; }
  [[nodiscard]] std::uint32_t depth() const { return depth_; }
  [[nodiscard]] std::uint32_t slot_size() const { return slot_size_; }

 private:
  enum class State : std::uint8_t { waiting, open, closed, failed };
  /// One request of the program, with the companion's work request that sends its descriptor. The
  /// entries form a ring.
  struct Entry {
    std::uint64_t wr_id;
    std::uint32_t length;
    std::uint8_t opcode;
    bool is_signalled;
    wire::Descriptor* descriptor;
    Entry* next;
    ibv_sge buffer;
    ibv_send_wr request;
  };

  QueuePair make_companion();
  void lay_out_entries();
  bool add_fast(const ibv_send_wr& request);
  int add(const ibv_send_wr& request);
  [[nodiscard]] int errno_for(const ibv_send_wr& request) const;
  Entry& begin_entry(const ibv_send_wr& request, unsigned flags, std::uint32_t length);
  static void fill_descriptor(const ibv_send_wr& request, unsigned flags, Entry& entry);
  void add_payload(const ibv_send_wr& request, unsigned flags, std::uint64_t length, Entry& entry);
  [[nodiscard]] const std::byte* bytes_of(const ibv_sge& entry, bool is_inline) const;
  void note_fence(unsigned flags);
  bool copy_payload(const ibv_send_wr& request, bool is_inline, std::byte* to) const;
  void describe_segments(const ibv_send_wr& request, std::uint64_t length,
                         wire::Descriptor& descriptor);
  ibv_wc_status list_segments(const ibv_send_wr& request, wire::Descriptor& descriptor) const;
  void post_descriptors();
  void post_deferred();
  void post_what_fits();
  void post_through(Entry& last);
  void await_room();
  void reap();
  void post_receive();
  void retire_into(ibv_wc& completion, ibv_wc_status status);
  bool translate_flush(ibv_wc& completion);
  void fail_locked(std::uint32_t completed, ibv_wc_status status);
  void flush_companion() const;

  Cq& cq_;
  Device& device_;
  ibv_qp* qp_;
  ibv_qp_cap capacity_;
  std::uint32_t domain_;
  unsigned implied_flags_;
  std::uint32_t depth_;
  std::uint32_t slot_size_;
  std::uint32_t max_inline_payload_;
  /// The most requests that may be outstanding: none until the QP is ready to send.
  std::uint32_t allowed_ = 0;
  State state_ = State::waiting;

  std::uint32_t posted_ = 0;
  std::uint32_t retired_ = 0;
  /// Requests before this number may take add_fast(): they have room, and are behind no fence.
  std::uint32_t fast_path_end_ = 0;
  /// Descriptors that the companion is known to have finished sending.
  std::uint32_t reaped_ = 0;
  /// One more than the number of the last read or atomic, and of the last one that a fenced request
  /// waits for.
  std::uint32_t after_fetch_ = 0;
  std::uint32_t after_fenced_fetch_ = 0;
  bool is_behind_fence_ = false;
  bool has_deferred_ = false;
  Entry* newest_ = nullptr;
  Entry* first_unsent_ = nullptr;
  Entry* oldest_ = nullptr;

  std::uint32_t completed_ = 0;
  ibv_wc_status failure_ = IBV_WC_SUCCESS;

  std::vector<Entry> entries_;
  ibv_recv_wr receive_;
  os::Pages pages_;
  MemoryRegion region_;
  CompletionQueue own_cq_;
  std::uint32_t companion_depth_ = static_cast<std::uint32_t>(entries_.size());
  QueuePair companion_;
  std::uint32_t companion_number_;
};

}  // namespace ibrelay::host
