#include "kinds/tunnel/library/send_queue.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>

namespace ibrelay::host {
namespace {

using wire::Descriptor;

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

SendQueue::SendQueue(const Qp& qp, Cq& cq, Cq& receive_cq)
    : cq_(cq),
      receive_cq_(receive_cq),
      device_(qp.device),
      qp_(qp.handle),
      qp_number_(qp_->qp_num),
      capacity_(qp.capacity),
      domain_(qp_->pd->handle),
      implied_flags_(qp.signals_all ? IBV_SEND_SIGNALED : 0),
      depth_(std::max(capacity_.max_send_wr, 1U)),
      mask_(std::bit_ceil(depth_) - 1),
      slot_size_(slot_size_for(capacity_)),
      max_inline_payload_(slot_size_ - std::uint32_t{sizeof(Descriptor)}),
      entries_(mask_ + 1),
      pages_(entries_.size() * slot_size_),
      slots_(pages_.bytes().data()),
      region_(device_.regions.domain(), pages_.bytes(), IBV_ACCESS_REMOTE_READ),
      local_key_(region_->lkey) {
  capacity_.max_send_sge = std::min(capacity_.max_send_sge, wire::max_segments);
  capacity_.max_inline_data = std::min(capacity_.max_inline_data, max_inline_payload_);
  cq_.intercept();
  receive_cq_.set_receiver(qp_number_, &messages_received_);
  device_.intercept(qp_, this);
}

SendQueue::~SendQueue() {
  leave();
  receive_cq_.set_receiver(qp_number_, nullptr);
  device_.intercept(qp_, nullptr);
}

int SendQueue::post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) {
  const std::scoped_lock lock(cq_.lock);
  int code = 0;
  for (; request != nullptr; request = request->next) {
    if (add_fast(*request)) [[likely]] {
      continue;
    }
    if ((code = add(*request)) != 0) {
      *bad_wr = request;
      break;
    }
  }
  if (companion_ != nullptr) companion_->post();
  return code;
}

/// The fast path, for a send or write with one scatter entry that fits inline in its descriptor,
/// when there is room and no fence applies. For any other request it changes nothing, and returns
/// false.
[[gnu::always_inline]] inline bool SendQueue::add_fast(const ibv_send_wr& request) {
  const unsigned flags = request.send_flags | implied_flags_;
  if (posted_ - retired_ >= fast_limit_ || request.num_sge != 1 ||
      wire::returns_data(request.opcode) || (flags & IBV_SEND_FENCE) != 0 ||
      companion_->room() == 0 || companion_->has_full_batch()) {
    return false;
  }
  const ibv_sge& payload = *request.sg_list;
  const bool is_inline = (flags & IBV_SEND_INLINE) != 0;
  const std::uint32_t length = payload.length;
  if (length > (is_inline ? capacity_.max_inline_data : max_inline_payload_)) return false;
  const std::byte* const bytes = bytes_of(payload, is_inline);
  if (bytes == nullptr) return false;

  // The copy comes first, while few values have to be kept across its call.
  Descriptor& descriptor = descriptor_at(posted_);
  std::memcpy(&descriptor + 1, bytes, length);
  begin_request(descriptor, request, flags, length);
  companion_->add_message(reinterpret_cast<std::uintptr_t>(&descriptor),
                          std::uint32_t{sizeof(Descriptor)} + length, local_key_);
  if ((flags & IBV_SEND_SIGNALED) != 0) companion_->expect_acknowledgement();
  return true;
}

bool SendQueue::has_room_for(std::size_t count) const {
  const std::scoped_lock lock(cq_.lock);
  return count <= depth_ - (posted_ - retired_);
}

[[gnu::noinline]] int SendQueue::add(const ibv_send_wr& request) {
  if (posted_ - retired_ >= allowed_ || !wire::is_supported(request.opcode) ||
      static_cast<unsigned>(request.num_sge) > capacity_.max_send_sge) {
    return errno_for(request);
  }
  std::uint64_t length = 0;
  for (const ibv_sge& entry : entries_of(request)) length += entry.length;
  const unsigned flags = request.send_flags | implied_flags_;
  if ((flags & IBV_SEND_INLINE) != 0 && length > capacity_.max_inline_data) return EINVAL;

  if (state_ == State::open && companion_->room() == 0 && companion_->reap() == 0 &&
      state_ == State::open) {
    state_ = State::deferred;
    unpushed_ = posted_;
    companion_->defer(*this);
  }
  Descriptor& descriptor = descriptor_at(posted_);
  begin_request(descriptor, request, flags, static_cast<std::uint32_t>(length));
  add_payload(request, flags, length, descriptor);
  fast_limit_ = state_ == State::open && !is_behind_fence_ ? allowed_ : 0;
  if (state_ == State::open) {
    push(descriptor);
    if (descriptor.segment_count != 0) gather_payload(request, descriptor);
  }
  if (state_ == State::failed) {
    flush_requests(IBV_WC_WR_FLUSH_ERR);
  } else if (is_acknowledged_ && (flags & IBV_SEND_SIGNALED) != 0) {
    companion_->expect_acknowledgement();
  }
  return 0;
}

/// Fills in a descriptor for an inline payload. add_payload() amends it if segments are needed.
[[gnu::always_inline]] inline void SendQueue::begin_request(Descriptor& descriptor,
                                                            const ibv_send_wr& request,
                                                            unsigned flags, std::uint32_t length) {
  const std::uint32_t number = posted_++;
  const auto opcode = static_cast<std::uint8_t>(request.opcode);
  entries_[number & mask_] = {request.wr_id, length, opcode, static_cast<std::uint8_t>(flags)};
  // One store covers the first five fields, of which segment_count and status are zero.
  static_assert(offsetof(Descriptor, flags) == 1 && offsetof(Descriptor, length) == 4);
  const std::uint64_t head =
      opcode | (flags & Descriptor::all_flags) << 8 | std::uint64_t{length} << 32;
  std::memcpy(static_cast<void*>(&descriptor), &head, sizeof(head));
  descriptor.lane = lane_;
  descriptor.number = number;
  descriptor.remote_address = request.wr.rdma.remote_addr;
  descriptor.remote_key = request.wr.rdma.rkey;
  descriptor.immediate = request.imm_data;
  descriptor.compare_add = messages_received_.load(std::memory_order_relaxed);
}

[[gnu::cold]] int SendQueue::errno_for(const ibv_send_wr& request) const {
  if (!wire::is_supported(request.opcode)) {
    return device_.runtime.fail_unsupported(fmt::format(
        "opcode {} (an invalidation, a memory window or TSO)", static_cast<int>(request.opcode)));
  }
  return allowed_ != 0 && posted_ - retired_ >= allowed_ ? ENOMEM : EINVAL;
}

void SendQueue::add_payload(const ibv_send_wr& request, unsigned flags, std::uint64_t length,
                            Descriptor& descriptor) {
  if ((flags & IBV_SEND_FENCE) != 0 || is_behind_fence_) note_fence(flags);
  const bool is_inline = (flags & IBV_SEND_INLINE) != 0;
  const bool can_inline = !wire::returns_data(request.opcode) && length <= max_inline_payload_ &&
                          (is_inline || !is_behind_fence_);
  if (can_inline &&
      copy_payload(request, is_inline, reinterpret_cast<std::byte*>(&descriptor + 1))) {
    return;
  }
  describe_segments(request, length, descriptor);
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
  if (status == IBV_WC_SUCCESS) return;
  descriptor = {.status = static_cast<std::uint8_t>(status), .lane = lane_, .number = posted_ - 1};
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

void SendQueue::push(const Descriptor& descriptor) {
  if (companion_->has_full_batch()) companion_->post();
  companion_->add_message(reinterpret_cast<std::uintptr_t>(&descriptor),
                          static_cast<std::uint32_t>(descriptor.size()), local_key_);
}

/// Sends a payload behind the descriptor that has just been pushed, which saves the relay a read.
/// The descriptor keeps its segments, since the relay may have no room for that message.
void SendQueue::gather_payload(const ibv_send_wr& request, const Descriptor& descriptor) {
  if (wire::returns_data(descriptor.opcode) || is_behind_fence_ ||
      descriptor.size() + descriptor.length > wire::largest_push ||
      descriptor.segment_count > wire::most_gathered ||
      !companion_->has_slot_for(posted_ - retired_)) {
    return;
  }
  std::array<ibv_sge, wire::most_gathered> parts{};
  std::size_t count = 0;
  for (const ibv_sge& entry : entries_of(request)) {
    if (entry.length == 0) continue;
    const Region* region = device_.regions.find(entry, domain_);
    if (region == nullptr || !region->shadow_local_key) return;
    parts.at(count++) = {entry.addr, entry.length, *region->shadow_local_key};
  }
  for (const ibv_sge& part : std::span(parts).first(count)) companion_->gather(part);
}

/// If they do not all fit, only the newest is pushed, and the relay reads the others from the ring.
void SendQueue::push_backlog() {
  if (state_ != State::deferred) return;
  state_ = State::open;
  if (posted_ - unpushed_ > companion_->room()) unpushed_ = posted_ - 1;
  for (; unpushed_ != posted_ && state_ == State::open; ++unpushed_) {
    push(descriptor_at(unpushed_));
  }
}

std::uint32_t SendQueue::count_signalled(std::uint32_t end) const {
  std::uint32_t count = 0;
  for (std::uint32_t number = retired_; number != end; ++number) {
    count += entries_[number & mask_].is_signalled();
  }
  return count;
}

bool SendQueue::owes_completion_before(std::uint32_t end) const {
  const std::scoped_lock lock(cq_.lock);
  return is_within(end, retired_, posted_) && count_signalled(end) != 0;
}

void SendQueue::allow_posts() {
  const std::scoped_lock lock(cq_.lock);
  allowed_ = depth_;
}

std::uint32_t SendQueue::join(Companion& companion, std::uint32_t id) {
  const std::scoped_lock lock(cq_.lock);
  companion_ = &companion;
  lane_ = companion.add(*this) | id << 16;
  for (std::uint32_t number = retired_; number != posted_; ++number) {
    descriptor_at(number).lane = lane_;
  }
  return lane_;
}

void SendQueue::open() {
  const std::scoped_lock lock(cq_.lock);
  if (state_ != State::waiting || companion_->is_closed()) return;
  state_ = State::deferred;
  is_acknowledged_ = true;
  for (std::uint32_t count = count_signalled(posted_); count != 0 && is_acknowledged_; --count) {
    companion_->expect_acknowledgement();
  }
  companion_->defer(*this);
  companion_->push_backlogs();
}

void SendQueue::stop_pushing() {
  if (state_ == State::open || state_ == State::deferred) state_ = State::closed;
  fast_limit_ = 0;
}

void SendQueue::on_companion_failed() {
  if (state_ == State::closed && posted_ != retired_) fail_locked(retired_, IBV_WC_RETRY_EXC_ERR);
}

void SendQueue::leave() {
  const std::scoped_lock lock(cq_.lock);
  if (companion_ == nullptr) return;
  stop_pushing();
  // No acknowledgement may be left for the next queue that has this index.
  if (is_acknowledged_ && count_signalled(posted_) != 0) cq_.absorb();
  const std::uint32_t awaited =
      std::exchange(is_acknowledged_, false) ? count_signalled(posted_) : 0;
  std::exchange(companion_, nullptr)->remove(wire::index_of(lane_), awaited);
}

void SendQueue::fail(std::uint32_t completed, ibv_wc_status status) {
  leave();
  const std::scoped_lock lock(cq_.lock);
  cq_.absorb();
  fail_locked(completed, status);
}

[[gnu::cold]] void SendQueue::fail_locked(std::uint32_t completed, ibv_wc_status status) {
  if (std::exchange(state_, State::failed) == State::failed) return;
  is_acknowledged_ = false;
  allowed_ = depth_;
  fast_limit_ = 0;
  const InternalCall internal;
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(qp_, &error, IBV_QP_STATE);
  if (posted_ == retired_) return;
  if (is_within(completed, retired_, posted_)) {
    acknowledge(count_signalled(completed));
    retired_ = completed;
  }
  flush_requests(status);
}

/// A request that fails or is flushed gets a completion even if it is unsignalled.
[[gnu::cold]] void SendQueue::flush_requests(ibv_wc_status first_status) {
  while (retired_ != posted_)
    complete(entries_[retired_++ & mask_], std::exchange(first_status, IBV_WC_WR_FLUSH_ERR));
  cq_.wake_program();
}

SendQueue::Progress SendQueue::progress() {
  const std::scoped_lock lock(cq_.lock);
  if (companion_ != nullptr && posted_ != retired_) companion_->reap();
  return {state_ == State::failed, posted_, retired_};
}

}  // namespace ibrelay::host
