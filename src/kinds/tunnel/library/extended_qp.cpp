#include "kinds/tunnel/library/extended_qp.hpp"

#include <cstring>

#include "kinds/tunnel/library/device.hpp"

namespace ibrelay::host {
namespace {

constinit GlobalHandleTable<ExtendedQp> extended_qps;

/// Copies the operations from wr_atomic_cmp_swp to wr_abort, which every version of libibverbs has.
void copy_operations(const ibv_qp_ex& from, ibv_qp_ex& to) {
  constexpr std::size_t size = offsetof(ibv_qp_ex, wr_abort) + sizeof(from.wr_abort) -
                               offsetof(ibv_qp_ex, wr_atomic_cmp_swp);
  constexpr std::size_t start = offsetof(ibv_qp_ex, wr_atomic_cmp_swp);
  std::memcpy(reinterpret_cast<std::byte*>(&to) + start,
              reinterpret_cast<const std::byte*>(&from) + start, size);
}

}  // namespace

ExtendedQp::ExtendedQp(ibv_qp* qp) : handle_(reinterpret_cast<ibv_qp_ex*>(qp)) {
  copy_operations(*handle_, provider_);
  extended_qps.entries.set(handle_, this);
  install_operations();
  install_setters();
  handle_->wr_start = [](ibv_qp_ex* self) {
    of(self).mutex_.lock();
    of(self).count_ = 0;
  };
  handle_->wr_abort = [](ibv_qp_ex* self) { of(self).mutex_.unlock(); };
  install_completion();
}

void ExtendedQp::install_completion() {
  handle_->wr_complete = [](ibv_qp_ex* self) { return of(self).complete(); };
}

ExtendedQp::Transition::Transition(std::optional<ExtendedQp>& qp) : qp_(qp ? &*qp : nullptr) {
  if (qp_ != nullptr) qp_->mutex_.lock();
}

ExtendedQp::Transition::~Transition() {
  if (qp_ == nullptr) return;
  qp_->install_completion();
  qp_->mutex_.unlock();
}

ExtendedQp::~ExtendedQp() {
  copy_operations(provider_, *handle_);
  extended_qps.entries.set(handle_, nullptr);
}

ExtendedQp& ExtendedQp::of(ibv_qp_ex* handle) { return *extended_qps.entries.find(handle); }

void ExtendedQp::install_operations() {
  using Key = std::uint32_t;
  using Word = std::uint64_t;
  handle_->wr_send = [](ibv_qp_ex* self) { of(self).begin(IBV_WR_SEND); };
  handle_->wr_send_imm = [](ibv_qp_ex* self, __be32 immediate) {
    of(self).begin(IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  handle_->wr_rdma_write = [](ibv_qp_ex* self, Key key, Word address) {
    of(self).begin(IBV_WR_RDMA_WRITE, key, address);
  };
  handle_->wr_rdma_write_imm = [](ibv_qp_ex* self, Key key, Word address, __be32 immediate) {
    of(self).begin(IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = immediate;
  };
  handle_->wr_rdma_read = [](ibv_qp_ex* self, Key key, Word address) {
    of(self).begin(IBV_WR_RDMA_READ, key, address);
  };
  handle_->wr_atomic_cmp_swp = [](ibv_qp_ex* self, Key key, Word address, Word compare, Word swap) {
    of(self).begin(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
  };
  handle_->wr_atomic_fetch_add = [](ibv_qp_ex* self, Key key, Word address, Word add) {
    of(self).begin(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, key};
  };
  // These opcodes are not supported. They are recorded so that the post fails with a warning.
  handle_->wr_send_inv = [](ibv_qp_ex* self, Key) { of(self).begin(IBV_WR_SEND_WITH_INV); };
  handle_->wr_local_inv = [](ibv_qp_ex* self, Key) { of(self).begin(IBV_WR_LOCAL_INV); };
}

void ExtendedQp::install_setters() {
  handle_->wr_set_ud_addr = [](ibv_qp_ex* self, ibv_ah* ah, std::uint32_t qp, std::uint32_t qkey) {
    of(self).current().request.wr.ud = {ah, qp, qkey};
  };
  handle_->wr_set_sge = [](ibv_qp_ex* self, std::uint32_t key, std::uint64_t address,
                           std::uint32_t length) {
    of(self).current().entries = {{address, length, key}};
  };
  handle_->wr_set_sge_list = [](ibv_qp_ex* self, std::size_t count, const ibv_sge* entries) {
    of(self).current().entries.assign(entries, entries + count);
  };
  handle_->wr_set_inline_data = [](ibv_qp_ex* self, void* address, std::size_t length) {
    const ibv_data_buf buffer{address, length};
    of(self).set_inline({&buffer, 1});
  };
  handle_->wr_set_inline_data_list = [](ibv_qp_ex* self, std::size_t count,
                                        const ibv_data_buf* buffers) {
    of(self).set_inline({buffers, count});
  };
}

ibv_send_wr& ExtendedQp::begin(ibv_wr_opcode opcode, std::uint32_t key, std::uint64_t address) {
  if (count_++ == requests_.size()) requests_.emplace_back();
  PendingRequest& pending = current();
  pending.entries.clear();
  pending.request = {.wr_id = handle_->wr_id,
                     .opcode = opcode,
                     .send_flags = handle_->wr_flags & ~unsigned{IBV_SEND_INLINE},
                     .wr = {.rdma = {address, key}}};
  return pending.request;
}

void ExtendedQp::set_inline(std::span<const ibv_data_buf> buffers) {
  PendingRequest& pending = current();
  pending.inline_data.clear();
  for (const ibv_data_buf& buffer : buffers) {
    const auto* bytes = static_cast<const std::byte*>(buffer.addr);
    pending.inline_data.insert(pending.inline_data.end(), bytes, bytes + buffer.length);
  }
  pending.entries = {{reinterpret_cast<std::uintptr_t>(pending.inline_data.data()),
                      static_cast<std::uint32_t>(pending.inline_data.size())}};
  pending.request.send_flags |= IBV_SEND_INLINE;
}

int ExtendedQp::complete() {
  const std::unique_lock lock(mutex_, std::adopt_lock);
  if (count_ == 0) return 0;
  // ibv_wr_complete posts a whole batch or nothing, so the room is checked first.
  if (!Device::ops_of(&handle_->qp_base)->has_room_for(count_)) return ENOMEM;
  for (std::size_t index = 0; index < count_; ++index) {
    PendingRequest& pending = requests_[index];
    pending.request.sg_list = pending.entries.data();
    pending.request.num_sge = static_cast<int>(pending.entries.size());
    pending.request.next = index + 1 < count_ ? &requests_[index + 1].request : nullptr;
  }
  ibv_send_wr* bad_wr = nullptr;
  return ibv_post_send(&handle_->qp_base, &requests_.front().request, &bad_wr);
}

}  // namespace ibrelay::host
