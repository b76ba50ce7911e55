#include "kinds/tunnel/library/cq.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/library/datagram_qp.hpp"
#include "kinds/tunnel/library/send_queue.hpp"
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

void Cq::set_companion(std::uint32_t number, SendQueue* queue) {
  const std::scoped_lock guard(lock);
  queue != nullptr ? void(companions_[number] = queue) : void(companions_.erase(number));
  recent_ = nullptr;
  intercept();
}

void Cq::set_datagram_qp(std::uint32_t number, DatagramQp* qp) {
  const std::scoped_lock guard(lock);
  qp != nullptr ? void(datagram_qps_[number] = qp) : void(datagram_qps_.erase(number));
  intercept();
}

void Cq::expect_proof(std::uint32_t number, bool is_expected) {
  const std::scoped_lock guard(lock);
  is_expected ? void(expected_proofs_.insert(number)) : void(expected_proofs_.erase(number));
}

bool Cq::remove_proof(std::uint32_t number) {
  const std::scoped_lock guard(lock);
  for (ibv_wc completion{}; expected_proofs_.contains(number);) {
    if (poll_provider_(handle_, 1, &completion) != 1) return false;
    const bool is_tagged = completion.wr_id >> serial_bits == tag_secret;
    if (!is_tagged || expected_proofs_.erase(completion.qp_num) == 0)
      stashed_.push_back(completion);
  }
  return true;
}

void Cq::purge(std::uint32_t number) {
  const std::scoped_lock guard(lock);
  std::erase_if(stashed_, [&](const ibv_wc& completion) { return completion.qp_num == number; });
}

[[gnu::always_inline]] inline int Cq::fetch(int max_entries, ibv_wc* completions) {
  if (!stashed_.empty()) [[unlikely]] {
    return fetch_stashed(max_entries, completions);
  }
  return poll_provider_(handle_, max_entries, completions);
}

[[gnu::noinline]] int Cq::fetch_stashed(int max_entries, ibv_wc* completions) {
  int count = 0;
  for (; count < max_entries && !stashed_.empty(); stashed_.pop_front())
    completions[count++] = stashed_.front();
  return count == max_entries
             ? count
             : count +
                   std::max(poll_provider_(handle_, max_entries - count, &completions[count]), 0);
}

[[gnu::always_inline]] inline bool Cq::translate(ibv_wc& completion) {
  if (completion.wr_id >> serial_bits != tag_secret) {
    if (!datagram_qps_.empty()) translate_datagram(completion);
    return true;
  }
  if (recent_ == nullptr || recent_->companion_number() != completion.qp_num) {
    const auto found = companions_.find(completion.qp_num);
    if (found == companions_.end()) {
      expected_proofs_.erase(completion.qp_num);
      return false;
    }
    recent_ = found->second;
  }
  // An earlier companion with this number may have left completions behind.
  return recent_->tag() == completion.wr_id && recent_->translate(completion);
}

void Cq::translate_datagram(ibv_wc& completion) {
  const auto found = datagram_qps_.find(completion.qp_num);
  if (found != datagram_qps_.end()) found->second->translate(completion);
}

int Cq::poll(int max_entries, ibv_wc* completions) {
  const std::scoped_lock guard(lock);
  const int found = fetch(max_entries, completions);
  for (int index = 0; index < found; ++index) {
    if (!translate(completions[index])) [[unlikely]] {
      return poll_after_drop(index, found, max_entries, completions);
    }
  }
  return found;
}

/// Finishes a poll in which completion `index` must be dropped. It polls again to fill the gaps,
/// since a short count would tell the program that the CQ is empty.
[[gnu::noinline]] int Cq::poll_after_drop(int index, int found, int max_entries,
                                          ibv_wc* completions) {
  int kept = index++;
  for (;;) {
    for (; index < found; ++index) {
      if (translate(completions[index])) completions[kept++] = completions[index];
    }
    if (kept == found) return kept;
    index = kept;
    found = kept + std::max(fetch(max_entries - kept, &completions[kept]), 0);
  }
}

}  // namespace ibrelay::host
