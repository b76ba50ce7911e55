#include "kinds/tunnel/library/send_queue.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>

namespace ibrelay::host {
namespace {

using wire::Descriptor;

/// The companion signals one send in this many, which shows when their descriptors can be reused.
constexpr std::uint32_t signal_interval = 16;

/// The ibv_wc_opcode for each ibv_wr_opcode.
constexpr std::array<std::uint8_t, 7> completion_opcodes{
    IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
    IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};

std::span<const ibv_sge> entries_of(const ibv_send_wr& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

/// Whether `position` lies from `first` to `last`, where all three wrap around.
bool is_within(std::uint32_t position, std::uint32_t first, std::uint32_t last) {
  return position - first <= last - first;
}

std::uint32_t slot_size_for(const ibv_qp_cap& capacity) {
  constexpr std::uint32_t header = sizeof(Descriptor);
  const std::uint32_t segments = std::min(capacity.max_send_sge, wire::max_segments);
  const auto body =
      std::max<std::uint32_t>(capacity.max_inline_data, segments * sizeof(wire::Segment));
  return std::clamp(os::round_up(header + body, 64), wire::smallest_slot, wire::largest_slot);
}

}  // namespace

SendQueue::SendQueue(const Qp& qp, Cq& cq, const wire::Path& path)
    : cq_(cq),
      device_(qp.device),
      qp_(qp.handle),
      capacity_(qp.capacity),
      domain_(qp_->pd->handle),
      implied_flags_(qp.signals_all ? IBV_SEND_SIGNALED : 0),
      depth_(std::max(capacity_.max_send_wr, 1U)),
      slot_size_(slot_size_for(capacity_)),
      max_inline_payload_(slot_size_ - std::uint32_t{sizeof(Descriptor)}),
      entries_(os::round_up(depth_, signal_interval) + signal_interval),
      receive_{.wr_id = Cq::new_tag()},
      pages_(entries_.size() * slot_size_),
      region_(device_.regions.domain(), pages_.bytes(), 0),
      own_cq_(device_.context, static_cast<int>(entries_.size())),
      companion_(make_companion()),
      companion_number_(companion_->qp_num) {
  wire::apply(companion_.get(),
              {wire::to_init(path, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)});
  capacity_.max_send_sge = std::min(capacity_.max_send_sge, wire::max_segments);
  capacity_.max_inline_data = std::min(capacity_.max_inline_data, max_inline_payload_);
  lay_out_entries();
  cq_.set_companion(companion_number_, this);
  device_.intercept(qp_, this);
}

SendQueue::~SendQueue() {
  device_.intercept(qp_, nullptr);
  cq_.set_companion(companion_number_, nullptr);
}

/// A device may refuse a queue that is deeper than the program's, or whose requests are larger, and
/// does not say what it would accept. So this tries ever smaller powers of two.
QueuePair SendQueue::make_companion() {
  for (;; companion_depth_ = std::bit_floor(companion_depth_ - 1)) {
    try {
      return {device_.regions.domain(),
              {.qp_context = internal_qp_context(),
               .send_cq = own_cq_.get(),
               .recv_cq = qp_->send_cq,
               .cap = {companion_depth_, depth_, 1, 1},
               .qp_type = IBV_QPT_RC}};
    } catch (const Error&) {
      if (companion_depth_ <= 2 * signal_interval) throw;
    }
  }
}

void SendQueue::lay_out_entries() {
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    Entry& entry = entries_[index];
    std::byte* const slot = &pages_.bytes()[index * slot_size_];
    entry.descriptor = reinterpret_cast<Descriptor*>(slot);
    entry.next = &entries_[(index + 1) % entries_.size()];
    entry.buffer = {reinterpret_cast<std::uintptr_t>(slot), 0, region_->lkey};
    entry.request = {
        .next = &entry.next->request,
        .sg_list = &entry.buffer,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = (index + 1) % signal_interval == 0 ? unsigned{IBV_SEND_SIGNALED} : 0U};
  }
  newest_ = &entries_.back();
  first_unsent_ = oldest_ = &entries_.front();
}

int SendQueue::post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) {
  const std::scoped_lock lock(cq_.lock);
  for (; request != nullptr; request = request->next) {
    if (add_fast(*request)) [[likely]] {
      continue;
    }
    if (const int code = add(*request)) {
      *bad_wr = request;
      post_descriptors();
      return code;
    }
  }
  post_descriptors();
  return 0;
}

/// The fast path, for a send or write with one scatter entry that fits inline in its descriptor,
/// when the queue has room and no fence applies. For any other request it changes nothing, and
/// returns false.
[[gnu::always_inline]] inline bool SendQueue::add_fast(const ibv_send_wr& request) {
  const unsigned flags = request.send_flags | implied_flags_;
  if (posted_ == fast_path_end_ || request.num_sge != 1 || wire::returns_data(request.opcode) ||
      (flags & IBV_SEND_FENCE) != 0) {
    return false;
  }
  const ibv_sge& payload = *request.sg_list;
  const bool is_inline = (flags & IBV_SEND_INLINE) != 0;
  const std::uint32_t length = payload.length;
  if (length > (is_inline ? capacity_.max_inline_data : max_inline_payload_)) return false;
  const std::byte* const bytes = bytes_of(payload, is_inline);
  if (bytes == nullptr) return false;

  Entry& entry = begin_entry(request, flags, length);
  fill_descriptor(request, flags, entry);
  std::memcpy(entry.descriptor + 1, bytes, length);
  if ((flags & IBV_SEND_SIGNALED) != 0) post_receive();
  return true;
}

bool SendQueue::has_room_for(std::size_t count) const {
  const std::scoped_lock lock(cq_.lock);
  return count <= depth_ - (posted_ - retired_);
}

[[gnu::noinline]] int SendQueue::add(const ibv_send_wr& request) {
  if (posted_ - reaped_ >= entries_.size()) await_room();
  if (posted_ - retired_ >= allowed_ || !wire::is_supported(request.opcode) ||
      static_cast<unsigned>(request.num_sge) > capacity_.max_send_sge) {
    return errno_for(request);
  }
  std::uint64_t length = 0;
  for (const ibv_sge& entry : entries_of(request)) length += entry.length;
  const unsigned flags = request.send_flags | implied_flags_;
  if ((flags & IBV_SEND_INLINE) != 0 && length > capacity_.max_inline_data) return EINVAL;

  Entry& entry = begin_entry(request, flags, static_cast<std::uint32_t>(length));
  // In a closed queue the companion may never finish sending this slot's previous descriptor, so
  // the slot is not overwritten.
  if (state_ <= State::open) {
    fill_descriptor(request, flags, entry);
    add_payload(request, flags, length, entry);
  }
  const auto room = static_cast<std::uint32_t>(entries_.size()) - (posted_ - reaped_);
  const bool allows_fast_path = state_ <= State::open && !is_behind_fence_;
  fast_path_end_ =
      posted_ + (allows_fast_path ? std::min(room, allowed_ - (posted_ - retired_)) : 0);
  if (entry.is_signalled || state_ == State::failed) post_receive();
  return 0;
}

[[gnu::always_inline]] inline SendQueue::Entry& SendQueue::begin_entry(const ibv_send_wr& request,
                                                                       unsigned flags,
                                                                       std::uint32_t length) {
  Entry& entry = *(newest_ = newest_->next);
  entry.wr_id = request.wr_id;
  entry.length = length;
  entry.opcode = completion_opcodes[request.opcode];
  entry.is_signalled = (flags & IBV_SEND_SIGNALED) != 0;
  ++posted_;
  return entry;
}

[[gnu::cold]] int SendQueue::errno_for(const ibv_send_wr& request) const {
  if (!wire::is_supported(request.opcode)) {
    return device_.runtime.fail_unsupported(fmt::format(
        "opcode {} (an invalidation, a memory window or TSO)", static_cast<int>(request.opcode)));
  }
  return allowed_ != 0 && posted_ - retired_ >= allowed_ ? ENOMEM : EINVAL;
}

/// Fills in a descriptor for an inline payload. add_payload() amends it if segments are needed.
[[gnu::always_inline]] inline void SendQueue::fill_descriptor(const ibv_send_wr& request,
                                                              unsigned flags, Entry& entry) {
  const std::uint32_t length = entry.length;
  Descriptor& descriptor = *entry.descriptor;
  entry.buffer.length = std::uint32_t{sizeof(Descriptor)} + length;
  descriptor.opcode = static_cast<std::uint8_t>(request.opcode);
  descriptor.flags = flags & Descriptor::all_flags;
  descriptor.segment_count = 0;
  descriptor.status = IBV_WC_SUCCESS;
  descriptor.length = length;
  descriptor.remote_address = request.wr.rdma.remote_addr;
  descriptor.remote_key = request.wr.rdma.rkey;
  descriptor.immediate = request.imm_data;
}

void SendQueue::add_payload(const ibv_send_wr& request, unsigned flags, std::uint64_t length,
                            Entry& entry) {
  Descriptor& descriptor = *entry.descriptor;
  if ((flags & IBV_SEND_FENCE) != 0 || is_behind_fence_) note_fence(flags);
  const bool is_inline = (flags & IBV_SEND_INLINE) != 0;
  const bool can_inline = !wire::returns_data(request.opcode) && length <= max_inline_payload_ &&
                          (is_inline || !is_behind_fence_);
  if (can_inline &&
      copy_payload(request, is_inline, reinterpret_cast<std::byte*>(&descriptor + 1))) {
    return;
  }
  describe_segments(request, length, descriptor);
  entry.buffer.length = static_cast<std::uint32_t>(descriptor.size());
}

/// Tracks whether a fence still waits for a read or an atomic. If so, a later payload may be the
/// result of that request, and so must not be copied at the time of the post.
void SendQueue::note_fence(unsigned flags) {
  if ((flags & IBV_SEND_FENCE) != 0) after_fenced_fetch_ = after_fetch_;
  is_behind_fence_ = is_within(after_fenced_fetch_, retired_ + 1, posted_);
}

/// The CPU's address for a scatter entry. Null if the lkey is wrong, or the CPU cannot read there.
[[gnu::always_inline]] inline const std::byte* SendQueue::bytes_of(const ibv_sge& entry,
                                                                   bool is_inline) const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry addresses as integers
  if (is_inline) return reinterpret_cast<const std::byte*>(entry.addr);
  const Region* region = device_.regions.find(entry, domain_);
  return region != nullptr && region->bytes != nullptr ? region->bytes + (entry.addr - region->iova)
                                                       : nullptr;
}

bool SendQueue::copy_payload(const ibv_send_wr& request, bool is_inline, std::byte* to) const {
  for (const ibv_sge& entry : entries_of(request)) {
    if (entry.length == 0) continue;
    const std::byte* const from = bytes_of(entry, is_inline);
    if (from == nullptr) return false;
    to = std::copy_n(from, entry.length, to);
  }
  return true;
}

void SendQueue::describe_segments(const ibv_send_wr& request, std::uint64_t length,
                                  Descriptor& descriptor) {
  if (wire::returns_data(descriptor.opcode)) after_fetch_ = posted_;
  if (wire::is_atomic(descriptor.opcode)) {
    descriptor.remote_key = request.wr.atomic.rkey;
    descriptor.compare_add = request.wr.atomic.compare_add;
    descriptor.swap = request.wr.atomic.swap;
  }
  const bool fits = wire::is_atomic(descriptor.opcode) ? length == wire::atomic_size
                                                       : length <= wire::longest_transfer;
  const ibv_wc_status status = fits ? list_segments(request, descriptor) : IBV_WC_LOC_LEN_ERR;
  if (status != IBV_WC_SUCCESS) descriptor = {.status = static_cast<std::uint8_t>(status)};
}

ibv_wc_status SendQueue::list_segments(const ibv_send_wr& request, Descriptor& descriptor) const {
  auto* const segments = reinterpret_cast<wire::Segment*>(&descriptor + 1);
  for (const ibv_sge& entry : entries_of(request)) {
    if (entry.length == 0) continue;
    const Region* region = device_.regions.find(entry, domain_);
    if (region == nullptr || (wire::returns_data(descriptor.opcode) && !region->is_writable)) {
      return IBV_WC_LOC_PROT_ERR;
    }
    segments[descriptor.segment_count++] = {entry.addr, entry.length, region->shadow_key};
  }
  return IBV_WC_SUCCESS;
}

[[gnu::always_inline]] inline void SendQueue::post_receive() {
  ibv_recv_wr* bad_wr = nullptr;
  if (device_.provider.post_recv(companion_.get(), &receive_, &bad_wr) != 0) [[unlikely]] {
    fail_locked(retired_, IBV_WC_GENERAL_ERR);
  }
}

[[gnu::always_inline]] inline void SendQueue::post_descriptors() {
  if (state_ != State::open) [[unlikely]] {
    // Some drivers flush a receive posted in the error state only when the QP is moved to ERR
    // again.
    if (state_ == State::failed) flush_companion();
    return;
  }
  if (first_unsent_ == newest_->next) return;
  if (posted_ - reaped_ > companion_depth_) [[unlikely]] {
    return post_what_fits();
  }
  post_through(*newest_);
}

/// Posts as many descriptors as the companion has room for. The rest are deferred until a later
/// post or poll, or until the library's thread calls progress().
[[gnu::noinline]] void SendQueue::post_what_fits() {
  reap();
  if (state_ != State::open) return;
  const std::size_t size = entries_.size();
  const auto first = static_cast<std::size_t>(first_unsent_ - entries_.data());
  const std::size_t unsent =
      (static_cast<std::size_t>(newest_->next - entries_.data()) + size - first) % size;
  const std::size_t room = companion_depth_ - (posted_ - reaped_ - unsent);
  has_deferred_ = room < unsent;
  if (room != 0) post_through(entries_[(first + std::min(room, unsent) - 1) % size]);
}

[[gnu::always_inline]] inline void SendQueue::post_through(Entry& last) {
  last.request.next = nullptr;
  ibv_send_wr* bad_wr = nullptr;
  const int code = device_.provider.post_send(companion_.get(), &first_unsent_->request, &bad_wr);
  first_unsent_ = last.next;
  last.request.next = &first_unsent_->request;
  if (code != 0) [[unlikely]] {
    fail_locked(retired_, IBV_WC_GENERAL_ERR);
  }
}

/// Waits for a free descriptor slot. The wait is short: the relay has already acknowledged these
/// requests, so only the companion's own send completions are late.
void SendQueue::await_room() {
  for (reap(); state_ <= State::open && posted_ - reaped_ >= entries_.size(); reap()) {
    if (posted_ - retired_ >= allowed_) return;
    post_descriptors();
    cq_.lock.unlock();
    device_.runtime.pause();
    cq_.lock.lock();
  }
}

void SendQueue::reap() {
  std::array<ibv_wc, 16> completions;  // NOLINT(*-member-init): the poll fills what it counts
  const int count = device_.provider.poll_cq(own_cq_.get(), completions.size(), completions.data());
  if (count <= 0) return;
  for (const ibv_wc& completion : std::span(completions).first(static_cast<std::size_t>(count))) {
    if (completion.status != IBV_WC_SUCCESS) return fail_locked(retired_, IBV_WC_RETRY_EXC_ERR);
    reaped_ += signal_interval;
  }
}

[[gnu::always_inline]] inline void SendQueue::retire_into(ibv_wc& completion,
                                                          ibv_wc_status status) {
  completion.wr_id = oldest_->wr_id;
  completion.status = status;
  completion.opcode = static_cast<ibv_wc_opcode>(oldest_->opcode);
  completion.byte_len = oldest_->length;
  completion.qp_num = qp_->qp_num;
  completion.wc_flags = 0;
  oldest_ = oldest_->next;
  ++retired_;
}

bool SendQueue::translate(ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    return translate_flush(completion);
  }
  for (; retired_ != posted_; ++retired_, oldest_ = oldest_->next) {
    if (!oldest_->is_signalled) continue;
    retire_into(completion, IBV_WC_SUCCESS);
    if (has_deferred_) [[unlikely]] {
      post_deferred();
    }
    return true;
  }
  return false;
}

[[gnu::noinline]] void SendQueue::post_deferred() {
  has_deferred_ = false;
  if (state_ == State::open) post_descriptors();
}

[[gnu::cold]] bool SendQueue::translate_flush(ibv_wc& completion) {
  // If the library did not fail the companion itself, the flush means that its retries ran out.
  fail_locked(retired_, IBV_WC_RETRY_EXC_ERR);
  for (; retired_ != posted_; ++retired_, oldest_ = oldest_->next) {
    const bool succeeded = is_within(completed_, retired_ + 1, posted_);
    if (succeeded && !oldest_->is_signalled) continue;
    retire_into(completion,
                succeeded ? IBV_WC_SUCCESS : std::exchange(failure_, IBV_WC_WR_FLUSH_ERR));
    return true;
  }
  return false;
}

void SendQueue::allow_posts() {
  const std::scoped_lock lock(cq_.lock);
  allowed_ = depth_;
}

void SendQueue::open() {
  const std::scoped_lock lock(cq_.lock);
  if (state_ != State::waiting) return;
  state_ = State::open;
  post_descriptors();
}

void SendQueue::close() {
  const std::scoped_lock lock(cq_.lock);
  state_ = std::max(state_, State::closed);
  fast_path_end_ = posted_;
}

void SendQueue::fail(std::uint32_t completed, ibv_wc_status status) {
  const std::scoped_lock lock(cq_.lock);
  fail_locked(completed, status);
}

[[gnu::cold]] void SendQueue::fail_locked(std::uint32_t completed, ibv_wc_status status) {
  if (std::exchange(state_, State::failed) == State::failed) return;
  completed_ = is_within(completed, retired_, posted_) ? completed : retired_;
  failure_ = status;
  allowed_ = depth_;
  fast_path_end_ = posted_;
  // A request that fails or is flushed gets a completion even if it is unsignalled, so each of
  // those needs a receive to flush.
  const Entry* entry = oldest_;
  for (std::uint32_t position = retired_; position != posted_; ++position, entry = entry->next) {
    if (!entry->is_signalled && is_within(position, completed_, posted_)) post_receive();
  }
  // On Soft-RoCE a flush does not wake a program that waits only for solicited completions, so the
  // CQ is armed for any completion.
  if (completed_ != posted_ && qp_->send_cq->channel != nullptr) ibv_req_notify_cq(qp_->send_cq, 0);
  flush_companion();
  const InternalCall internal;
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(qp_, &error, IBV_QP_STATE);
}

[[gnu::cold]] void SendQueue::flush_companion() const {
  const InternalCall internal;
  companion_.fail();
}

SendQueue::Progress SendQueue::progress() {
  const std::scoped_lock lock(cq_.lock);
  if (state_ != State::failed && posted_ != retired_) reap();
  if (has_deferred_) post_deferred();
  return {state_ == State::failed, posted_, retired_};
}

}  // namespace ibrelay::host
