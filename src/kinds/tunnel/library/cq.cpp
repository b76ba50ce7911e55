#include "kinds/tunnel/library/cq.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/library/companion.hpp"
#include "kinds/tunnel/library/datagram_qp.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::host {
namespace {

constexpr unsigned serial_bits = 16;

constinit GlobalHandleTable<Cq> cqs;
/// The upper 48 bits of every tag. The top bit is set, so that no user-space pointer matches.
const std::uint64_t tag_secret = (os::random_value<std::uint64_t>() | 1ULL << 63) >> serial_bits;

int poll_cq(ibv_cq* handle, int max_entries, ibv_wc* completions) {
  if (Cq* cq = cqs.entries.find(handle)) return cq->poll(max_entries, completions);
  return Device::find(handle->context)->provider.poll_cq(handle, max_entries, completions);
}

}  // namespace

Cq::Cq(Device& its_device, ibv_cq* handle)
    : device(its_device), handle_(handle), poll_provider_(device.provider.poll_cq) {}

Cq::~Cq() { cqs.entries.set(handle_, nullptr); }

std::uint64_t Cq::new_tag() {
  static std::atomic<std::uint16_t> serial;
  return tag_secret << serial_bits | ++serial;
}

void Cq::intercept() {
  cqs.entries.set(handle_, this);
  device.context->ops.poll_cq = poll_cq;
}

void Cq::set_companion(std::uint32_t number, Companion* companion) {
  const std::scoped_lock guard(lock);
  companion != nullptr ? void(companions_[number] = companion) : void(companions_.erase(number));
  recent_ = nullptr;
  intercept();
}

void Cq::set_receiver(std::uint32_t number, std::atomic<std::uint32_t>* messages) {
  const std::scoped_lock guard(lock);
  messages != nullptr ? void(receivers_[number] = messages) : void(receivers_.erase(number));
  intercept();
}

void Cq::set_datagram_qp(std::uint32_t number, DatagramQp* qp) {
  const std::scoped_lock guard(lock);
  qp != nullptr ? void(datagram_qps_[number] = qp) : void(datagram_qps_.erase(number));
  intercept();
}

void Cq::purge(std::uint32_t number) {
  const std::scoped_lock guard(lock);
  std::erase_if(waiting_, [&](const ibv_wc& completion) { return completion.qp_num == number; });
}

void Cq::count_message(std::uint32_t qp_number) {
  const auto found = receivers_.find(qp_number);
  if (found == receivers_.end()) return;
  std::atomic<std::uint32_t>& messages = *found->second;
  messages.store(messages.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

[[gnu::always_inline]] inline void Cq::translate(ibv_wc& completion) {
  if (completion.wr_id >> serial_bits != tag_secret) {
    if (completion.status == IBV_WC_SUCCESS && (completion.opcode & IBV_WC_RECV) != 0) {
      count_message(completion.qp_num);
    }
    if (!datagram_qps_.empty()) {
      const auto found = datagram_qps_.find(completion.qp_num);
      if (found != datagram_qps_.end()) found->second->translate(completion);
    }
    append() = completion;
    return;
  }
  if (recent_ == nullptr || recent_->qp_number() != completion.qp_num) [[unlikely]] {
    const auto found = companions_.find(completion.qp_num);
    if (found == companions_.end()) {
      if (waker_ && waker_->qp_num == completion.qp_num) is_waking_ = false;
      return;
    }
    recent_ = found->second;
  }
  // An earlier companion with this number may have left completions behind.
  if (recent_->tag() == completion.wr_id) recent_->on_receive(completion);
}

// A companion that fails here calls absorb(), which carries on with the same batch. So the position
// in it is a member.
[[gnu::always_inline]] inline void Cq::translate_polled() {
  while (next_polled_ != polled_end_) translate(*next_polled_++);
}

[[gnu::always_inline]] inline int Cq::poll_batch(int max_entries) {
  const int found = poll_provider_(handle_, max_entries, polled_.data());
  if (found <= 0) return found;
  next_polled_ = polled_.data();
  polled_end_ = next_polled_ + found;
  translate_polled();
  return found;
}

void Cq::absorb() {
  translate_polled();
  // A CQ that is filled as fast as it is polled must not keep the caller here for ever.
  for (std::uint32_t seen = 0; seen <= capacity() && poll_batch(batch_size) == batch_size;) {
    seen += batch_size;
  }
}

/// An event needs an entry in the real CQ, and the flush of a request is one. The failed QP cannot
/// give it, since libmlx5 takes no send on a QP that never reached RTS.
void Cq::wake_program() {
  if (handle_->channel == nullptr) return;
  // On Soft-RoCE a flush does not wake a program that waits only for solicited completions, so the
  // CQ is armed for any.
  ibv_req_notify_cq(handle_, 0);
  absorb();
  if (is_waking_) return;
  try {
    flush_own_receive();
    is_waking_ = true;
  } catch (const Error& error) {
    device.runtime.warn(std::string("a QP has failed, but its program could not be woken: ") +
                        error.what());
  }
}

void Cq::flush_own_receive() {
  const InternalCall internal;
  if (!waker_) {
    waker_ = QueuePair(device.regions.domain(), {.qp_context = internal_qp_context(),
                                                 .send_cq = handle_,
                                                 .recv_cq = handle_,
                                                 .cap = {1, 1, 1, 1},
                                                 .qp_type = IBV_QPT_RC});
  }
  // Every driver flushes what was posted before ERR, but not all flush what is posted after it.
  waker_.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
  waker_.modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  ibv_recv_wr request{.wr_id = new_tag()};
  ibv_recv_wr* bad_wr = nullptr;
  if (const int code = device.provider.post_recv(waker_.get(), &request, &bad_wr)) {
    throw Error("ibv_post_recv", code);
  }
  waker_.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

/// It polls again where completions were dropped, since a short count would tell the program that
/// the CQ is empty.
int Cq::poll(int max_entries, ibv_wc* completions) {
  const std::scoped_lock guard(lock);
  next_ = completions;
  end_ = completions + std::max(max_entries, 0);
  for (; !waiting_.empty() && next_ != end_; waiting_.pop_front()) *next_++ = waiting_.front();
  int found = 0;
  for (int wanted = 0; found == wanted && next_ != end_;) {
    wanted = std::min(static_cast<int>(end_ - next_), batch_size);
    found = poll_batch(wanted);
  }
  const auto count = static_cast<int>(next_ - completions);
  next_ = end_;
  return count != 0 ? count : std::min(found, 0);
}

}  // namespace ibrelay::host
