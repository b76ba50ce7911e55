#include "kinds/tunnel/library/extended_cq.hpp"

#include "kinds/tunnel/library/handle_table.hpp"

namespace ibrelay::host {
namespace {

constinit GlobalHandleTable<ExtendedCq> extended_cqs;

}  // namespace

template <typename Result, auto field>
Result ExtendedCq::read(ibv_cq_ex* handle) {
  return extended_cqs.entries.find(handle)->current_.*field;
}

ExtendedCq::ExtendedCq(ibv_cq_ex* handle) : handle_(handle) {
  extended_cqs.entries.set(handle, this);
  handle->start_poll = start_poll;
  handle->next_poll = next_poll;
  handle->end_poll = [](ibv_cq_ex* cq) { extended_cqs.entries.find(cq)->lock_.unlock(); };
  handle->read_opcode = read<ibv_wc_opcode, &ibv_wc::opcode>;
  handle->read_vendor_err = read<std::uint32_t, &ibv_wc::vendor_err>;
  handle->read_byte_len = read<std::uint32_t, &ibv_wc::byte_len>;
  handle->read_imm_data = [](ibv_cq_ex* cq) {
    return extended_cqs.entries.find(cq)->current_.imm_data;
  };
  handle->read_qp_num = read<std::uint32_t, &ibv_wc::qp_num>;
  handle->read_src_qp = read<std::uint32_t, &ibv_wc::src_qp>;
  handle->read_wc_flags = read<unsigned, &ibv_wc::wc_flags>;
  handle->read_slid = read<std::uint32_t, &ibv_wc::slid>;
  handle->read_sl = read<std::uint8_t, &ibv_wc::sl>;
  handle->read_dlid_path_bits = read<std::uint8_t, &ibv_wc::dlid_path_bits>;
}

ExtendedCq::~ExtendedCq() { extended_cqs.entries.set(handle_, nullptr); }

int ExtendedCq::start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  if (attributes->comp_mask != 0) return EINVAL;
  SpinLock& lock = extended_cqs.entries.find(handle)->lock_;
  lock.lock();
  const int code = next_poll(handle);
  if (code != 0) lock.unlock();
  return code;
}

int ExtendedCq::next_poll(ibv_cq_ex* handle) {
  ibv_wc& current = extended_cqs.entries.find(handle)->current_;
  const int count = ibv_poll_cq(ibv_cq_ex_to_cq(handle), 1, &current);
  if (count != 1) return count == 0 ? ENOENT : EIO;
  handle->wr_id = current.wr_id;
  handle->status = current.status;
  return 0;
}

}  // namespace ibrelay::host
