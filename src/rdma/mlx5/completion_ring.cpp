#include "rdma/mlx5/completion_ring.hpp"

#include "rdma/mlx5/barriers.hpp"

namespace ibrelay::mlx5 {
namespace {

constexpr std::uint32_t low_24_bits = 0xffffff;

[[gnu::cold]] ibv_wc_status status_of(std::uint8_t syndrome) {
  switch (syndrome) {
    case 0x01: return IBV_WC_LOC_LEN_ERR;
    case 0x02: return IBV_WC_LOC_QP_OP_ERR;
    case 0x04: return IBV_WC_LOC_PROT_ERR;
    case 0x05: return IBV_WC_WR_FLUSH_ERR;
    case 0x06: return IBV_WC_MW_BIND_ERR;
    case 0x10: return IBV_WC_BAD_RESP_ERR;
    case 0x11: return IBV_WC_LOC_ACCESS_ERR;
    case 0x12: return IBV_WC_REM_INV_REQ_ERR;
    case 0x13: return IBV_WC_REM_ACCESS_ERR;
    case 0x14: return IBV_WC_REM_OP_ERR;
    case 0x15: return IBV_WC_RETRY_EXC_ERR;
    case 0x16: return IBV_WC_RNR_RETRY_EXC_ERR;
    case 0x22: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

bool is_ready_as(std::uint8_t kind_and_owner, CompletionKind kind, std::uint32_t owner) {
  return ((kind_and_owner ^ owner) & 0xf1) == static_cast<unsigned>(kind) << 4;
}

void begin(ibv_wc& completion, std::uint64_t id, std::uint32_t qp_number) {
  completion.wr_id = id;
  completion.status = IBV_WC_SUCCESS;
  completion.qp_num = qp_number;
  completion.wc_flags = 0;
}

void decode_send(const Completion& entry, ibv_wc& completion) {
  const auto opcode = static_cast<Opcode>(be32toh(entry.opcode_and_qp) >> 24);
  completion.opcode = IBV_WC_SEND;
  if (opcode == Opcode::write || opcode == Opcode::write_with_immediate) {
    completion.opcode = IBV_WC_RDMA_WRITE;
  } else if (opcode == Opcode::read) {
    completion.opcode = IBV_WC_RDMA_READ;
    completion.byte_len = be32toh(entry.length);
  } else if (opcode == Opcode::compare_and_swap || opcode == Opcode::fetch_and_add) {
    completion.opcode = opcode == Opcode::fetch_and_add ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
    completion.byte_len = sizeof(std::uint64_t);
  }
  if (opcode == Opcode::send_with_immediate || opcode == Opcode::write_with_immediate) {
    completion.wc_flags = IBV_WC_WITH_IMM;
  }
}

/// Decodes a receive that has immediate data or an invalidated rkey.
void decode_receive(const Completion& entry, CompletionKind kind, ibv_wc& completion) {
  completion.opcode = IBV_WC_RECV;
  completion.byte_len = be32toh(entry.length);
  if (kind == CompletionKind::receive_with_invalidate) {
    completion.wc_flags = IBV_WC_WITH_INV;
    completion.invalidated_rkey = be32toh(entry.immediate);
    return;
  }
  if (kind == CompletionKind::receive_of_write) completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  completion.wc_flags = IBV_WC_WITH_IMM;
  completion.imm_data = entry.immediate;
}

}  // namespace

CompletionRing::CompletionRing(ibv_cq* cq) {
  const CqRing ring = ring_of(cq);
  stride_ = ring.entry_size / sizeof(Completion);
  Completion* const entries = reinterpret_cast<Completion*>(ring.entries) + (stride_ - 1);
  // The card writes an owner bit of 0 on its first pass. Setting the bit in every CQE now means
  // that the bit alone shows whether a CQE is ready, with no test for an invalid opcode.
  for (std::size_t index = 0; index < ring.entry_count; ++index) {
    entries[index * stride_].kind_and_owner |= 1;
  }
  cursor_.entry = first_ = entries;
  last_ = first_ + (ring.entry_count - 1) * stride_;
  record_ = ring.record;
  arming_register_ = ring.arming_register;
  number_ = ring.number;
  cq->cq_context = this;
}

void CompletionRing::attach(std::uint32_t qp_number, Direction direction,
                            std::span<const std::uint64_t> ids) {
  queues_.add(key_of(qp_number, direction), ids);
}

void CompletionRing::detach(std::uint32_t qp_number, Direction direction) {
  queues_.remove(key_of(qp_number, direction));
}

[[gnu::always_inline]] inline void CompletionRing::advance(Cursor& cursor) const {
  ++cursor.position;
  if (cursor.entry == last_) [[unlikely]] {
    cursor.entry = first_;
    cursor.owner ^= 1;
  } else {
    cursor.entry += stride_;
  }
}

/// Decodes a run of receives on one QP that have no immediate data or invalidated rkey. Returns the
/// end of the completions that it wrote.
[[gnu::always_inline]] inline ibv_wc* CompletionRing::decode_plain_receives(
    Cursor& cursor, WorkQueueTable::Queue& queue, ibv_wc* completion, const ibv_wc* end) const {
  const std::uint32_t qp_field = cursor.entry->opcode_and_qp;
  const std::uint64_t* const ids = queue.ids;
  const std::uint32_t mask = queue.mask;
  std::uint32_t position = queue.next_receive;
  do {
    begin(*completion, ids[position++ & mask], queue.key >> 1);
    completion->opcode = IBV_WC_RECV;
    completion->byte_len = be32toh(cursor.entry->length);
    advance(cursor);
    if (++completion == end ||
        !is_ready_as(cursor.kind_and_owner(), CompletionKind::receive, cursor.owner))
      break;
    order_after_reads();
  } while (cursor.entry->opcode_and_qp == qp_field);
  queue.next_receive = static_cast<std::uint16_t>(position);
  return completion;
}

/// Returns false for an entry of a queue that is not attached.
[[gnu::noinline]] bool CompletionRing::decode_any(const Completion& entry, ibv_wc& completion) {
  const auto kind = static_cast<CompletionKind>(entry.kind_and_owner >> 4);
  const bool is_send = kind == CompletionKind::send || kind == CompletionKind::send_error;
  const std::uint32_t qp_number = be32toh(entry.opcode_and_qp) & low_24_bits;
  auto& queue = queues_[key_of(qp_number, is_send ? Direction::send : Direction::receive)];
  if (queue.is_vacant()) return false;
  const std::uint16_t position = is_send ? be16toh(entry.position) : queue.next_receive++;
  begin(completion, queue.ids[position & queue.mask], qp_number);
  if (kind >= CompletionKind::send_error) {
    completion.status = status_of(entry.syndrome);
    completion.vendor_err = entry.vendor_syndrome;
  } else if (is_send) {
    decode_send(entry, completion);
  } else {
    decode_receive(entry, kind, completion);
  }
  return true;
}

ibv_wc* CompletionRing::poll_ready(ibv_wc* next, const ibv_wc* end) {
  Cursor cursor = cursor_;
  do {
    order_after_reads();
    const Completion& entry = *cursor.entry;
    const auto kind = static_cast<CompletionKind>(entry.kind_and_owner >> 4);
    const std::uint32_t opcode_and_qp = be32toh(entry.opcode_and_qp);
    const std::uint32_t qp_number = opcode_and_qp & low_24_bits;
    // Receives and sends with no immediate data have fast paths, since nearly every CQE is one.
    if (kind == CompletionKind::receive) {
      if (auto& queue = queues_[key_of(qp_number, Direction::receive)]; !queue.is_vacant())
          [[likely]] {
        next = decode_plain_receives(cursor, queue, next, end);
        continue;
      }
    } else if (kind == CompletionKind::send && Opcode(opcode_and_qp >> 24) == Opcode::send) {
      if (auto& queue = queues_[key_of(qp_number, Direction::send)]; !queue.is_vacant())
          [[likely]] {
        begin(*next, queue.ids[be16toh(entry.position) & queue.mask], qp_number);
        next++->opcode = IBV_WC_SEND;
      }
    } else if (decode_any(entry, *next)) {
      ++next;
    }
    advance(cursor);
  } while (next != end && cursor.is_ready());
  cursor_ = cursor;
  // The card may overwrite the CQEs as soon as it sees the new consumer index, so finish reading.
  order_after_reads();
  record_[completions_consumed_word] = htobe32(cursor.position & low_24_bits);
  return next;
}

void CompletionRing::arm() {
  // The card ignores a request that repeats the sequence number of one that has had its event.
  const std::uint32_t request = (events_ & 3) << 28 | (cursor_.position & low_24_bits);
  record_[arming_word] = htobe32(request);
  ring_doorbell(arming_register_, htobe64(std::uint64_t{request} << 32 | number_));
}

}  // namespace ibrelay::mlx5
