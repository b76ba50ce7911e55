#include "kinds/tunnel/library/cq.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/library/datagram_qp.hpp"
#include "kinds/tunnel/library/send_queue.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::host {
namespace {

constexpr unsigned serial_bits = 16;

constinit LastingDirectory<Cq> cqs;
/// The upper bits of every tag. With the top one set, no pointer has them.
const std::uint64_t tag_secret = (os::random_value<std::uint64_t>() | 1ULL << 63) >> serial_bits;

int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  if (Cq* cq = cqs.entries.find(handle)) return cq->poll(most, completions);
  return Device::find(handle->context)->provider.poll_cq(handle, most, completions);
}

}  // namespace

Cq::Cq(Device& its_device, ibv_cq* handle)
    : device(its_device), handle_(handle), poll_provider_(device.provider.poll_cq) {}

Cq::~Cq() { cqs.entries.set(handle_, nullptr); }

std::uint64_t Cq::new_tag() {
  static std::atomic<std::uint16_t> serial;
  return tag_secret << serial_bits | ++serial;
}

void Cq::divert() {
  cqs.entries.set(handle_, this);
  device.context->ops.poll_cq = poll_cq;
}

void Cq::set_companion(std::uint32_t number, SendQueue* queue) {
  const std::scoped_lock guard(lock);
  queue != nullptr ? void(companions_[number] = queue) : void(companions_.erase(number));
  recent_ = nullptr;
  divert();
}

void Cq::set_datagram_qp(std::uint32_t number, DatagramQp* qp) {
  const std::scoped_lock guard(lock);
  qp != nullptr ? void(datagram_qps_[number] = qp) : void(datagram_qps_.erase(number));
  divert();
}

void Cq::set_awaited(std::uint32_t number, bool is_awaited) {
  const std::scoped_lock guard(lock);
  is_awaited ? void(awaited_.insert(number)) : void(awaited_.erase(number));
}

bool Cq::remove_awaited(std::uint32_t number) {
  const std::scoped_lock guard(lock);
  for (ibv_wc completion{}; awaited_.contains(number);) {
    if (poll_provider_(handle_, 1, &completion) != 1) return false;
    const bool is_tagged = completion.wr_id >> serial_bits == tag_secret;
    if (!is_tagged || awaited_.erase(completion.qp_num) == 0) kept_.push_back(completion);
  }
  return true;
}

void Cq::purge(std::uint32_t number) {
  const std::scoped_lock guard(lock);
  std::erase_if(kept_, [&](const ibv_wc& completion) { return completion.qp_num == number; });
}

[[gnu::always_inline]] inline int Cq::fetch(int most, ibv_wc* completions) {
  if (!kept_.empty()) [[unlikely]] {
    return fetch_kept(most, completions);
  }
  return poll_provider_(handle_, most, completions);
}

[[gnu::noinline]] int Cq::fetch_kept(int most, ibv_wc* completions) {
  int count = 0;
  for (; count < most && !kept_.empty(); kept_.pop_front()) completions[count++] = kept_.front();
  return count == most
             ? count
             : count + std::max(poll_provider_(handle_, most - count, &completions[count]), 0);
}

[[gnu::always_inline]] inline bool Cq::restore(ibv_wc& completion) {
  if (completion.wr_id >> serial_bits != tag_secret) {
    if (!datagram_qps_.empty()) restore_datagram(completion);
    return true;
  }
  if (recent_ == nullptr || recent_->companion_number() != completion.qp_num) {
    const auto found = companions_.find(completion.qp_num);
    if (found == companions_.end()) {
      awaited_.erase(completion.qp_num);
      return false;
    }
    recent_ = found->second;
  }
  // An earlier companion with this number may have left completions behind.
  return recent_->tag() == completion.wr_id && recent_->restore(completion);
}

void Cq::restore_datagram(ibv_wc& completion) {
  const auto found = datagram_qps_.find(completion.qp_num);
  if (found != datagram_qps_.end()) found->second->restore(completion);
}

int Cq::poll(int most, ibv_wc* completions) {
  const std::scoped_lock guard(lock);
  const int found = fetch(most, completions);
  for (int index = 0; index < found; ++index) {
    if (!restore(completions[index])) [[unlikely]] {
      return poll_past(index, found, most, completions);
    }
  }
  return found;
}

/// Drops completion `index`, and fills the gaps: a short count tells a program that a CQ is empty.
[[gnu::noinline]] int Cq::poll_past(int index, int found, int most, ibv_wc* completions) {
  int kept = index++;
  for (;;) {
    for (; index < found; ++index) {
      if (restore(completions[index])) completions[kept++] = completions[index];
    }
    if (kept == found) return kept;
    index = kept;
    found = kept + std::max(fetch(most - kept, &completions[kept]), 0);
  }
}

}  // namespace ibrelay::host
