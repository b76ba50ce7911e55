#include "worker/datagram/datagram_lane.hpp"

#include <endian.h>

namespace ibrelay::worker {

DatagramLane::DatagramLane(std::uint64_t connection, Cqs cqs, Side from, Leg ingress, Leg egress,
                           Slots slots, Rules rules)
    : Task(connection, cqs),
      from_(from),
      ingress_(ingress),
      egress_(egress),
      egress_qp_number_(egress.qp->qp_num),
      slots_(slots),
      rules_(std::move(rules)),
      only_sender_(rules_.only_sender),
      free_slots_(slots.count),
      waiting_(slots.count),
      in_flight_(slots.count) {
  traffic_.fewest_credits.set(slots.count);
  for (std::uint32_t slot = 0; slot < slots.count; ++slot) {
    free_slots_.push(static_cast<std::uint16_t>(slot));
  }
}

std::size_t DatagramLane::complete(std::span<const ibv_wc> completions) {
  flush_later();
  const ibv_wc& completion = completions.front();
  const WorkId work(completion.wr_id);
  const bool received = work.kind() == WorkKind::receive;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    stop_with({received ? from_ : opposite(from_),
               received ? Fault::Kind::receive : Fault::Kind::send, completion.status});
  } else if (received) {
    receive(completion);
  } else {
    confirm(work.sequence());
  }
  return 1;
}

void DatagramLane::flush() {
  while (destination_.address != nullptr && !is_stopped() && !waiting_.empty()) post_sends();
  if (is_stopped() || free_slots_.empty()) return;
  traffic_.granted.add(free_slots_.size());
  const auto next_slot = [this] { return free_slots_.pop(); };
  if (!post_receives(from_, ingress_, slots_, WorkKind::receive, free_slots_.size(), next_slot)) {
    stop_posting();
  }
}

void DatagramLane::receive(const ibv_wc& completion) {
  const std::uint16_t slot = WorkId(completion.wr_id).sequence();
  const auto length = static_cast<std::uint32_t>(completion.byte_len - grh_size);
  traffic_.count_arrivals(1, length);

  const Grh grh(reinterpret_cast<const std::uint8_t*>(slots_.at(slot)), grh_size);
  Counter* const drop = check_sender(completion, grh);
  if (rules_.capture.room && drop != &drops_.looped) capture(completion, slots_.at(slot));
  if (drop != nullptr) {
    drop->add(1);
    free_slots_.push(slot);
    return;
  }
  const bool names_sender =
      rules_.translate_immediate && be32toh(completion.imm_data) == completion.src_qp;
  waiting_.push({length, names_sender ? htobe32(egress_qp_number_) : completion.imm_data, slot,
                 (completion.wc_flags & IBV_WC_WITH_IMM) != 0});
}

/// Returns the counter of the cause for which a datagram is dropped, or null if it is forwarded.
Counter* DatagramLane::check_sender(const ibv_wc& completion, Grh grh) {
  if (!rules_.own_addresses && !rules_.on_first_sender && !only_sender_) {
    return rules_.client_has_sent && !*rules_.client_has_sent ? &drops_.stranger : nullptr;
  }
  const bool has_grh = (completion.wc_flags & IBV_WC_GRH) != 0;
  const Sender sender{has_grh ? source_of(grh) : Gid(),
                      has_grh ? std::uint16_t{0} : completion.slid, completion.src_qp};
  if (const auto& own = rules_.own_addresses) {
    return sender.gid == own->client || sender.gid == own->server ? &drops_.looped : nullptr;
  }
  const std::optional<Port>& port = rules_.expected_port;
  if (port && !port->has(sender)) return &drops_.stranger;
  if (only_sender_) {
    const bool is_same =
        port ? sender.qp_number == only_sender_->qp_number : sender == *only_sender_;
    return is_same ? nullptr : &drops_.stranger;
  }
  only_sender_ = sender;
  if (rules_.client_has_sent) *rules_.client_has_sent = true;
  FirstSender event{completion};
  std::ranges::copy(grh, reinterpret_cast<std::uint8_t*>(&event.grh));
  report([this, event] { rules_.on_first_sender(event); });
  return nullptr;
}

void DatagramLane::capture(const ibv_wc& completion, const std::byte* bytes) const {
  std::atomic<std::int64_t>& room = *rules_.capture.room;
  if (room.load(std::memory_order_relaxed) <= 0) return;
  room.fetch_sub(capture_cost(completion), std::memory_order_relaxed);
  report([this, copy = Captured{completion, {bytes, bytes + completion.byte_len}}] {
    rules_.capture.write(copy);
  });
}

void DatagramLane::confirm(std::uint16_t sequence) {
  const std::uint32_t count = in_flight_.count_through(sequence);
  for (std::uint32_t each = 0; each < count; ++each) free_slots_.push(in_flight_.pop());
  traffic_.confirmed.add(count);
}

void DatagramLane::post_sends() {
  auto chain = queues::chain_for(egress_, context().scratch);
  std::size_t count = 0;
  while (count < batch_size && !waiting_.empty()) {
    const Datagram datagram = waiting_.pop();
    // Some devices would fail the QP for a send beyond the MTU, and Soft-RoCE would claim to have
    // sent it.
    if (datagram.length > destination_.mtu) {
      drops_.too_large.add(1);
      free_slots_.push(datagram.slot);
      continue;
    }
    const auto sequence = static_cast<std::uint16_t>(in_flight_.end_position());
    chain.add_datagram(
        {.id = id().with(WorkKind::send, sequence),
         .opcode = datagram.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
         .buffer = {slots_.address(datagram.slot) + grh_size, datagram.length, egress_.lkey()},
         .flags = IBV_SEND_SOLICITED,
         .immediate = datagram.immediate},
        destination_.address, destination_.qp_number, destination_.qkey);
    ++count;
    in_flight_.push(datagram.slot);
  }
  if (count == 0) return;

  chain.signal_last();
  traffic_.sent.add(count);
  context().counters.send_posts.add(1);
  if (const queues::PostError post_error = chain.post()) {
    stop_with({opposite(from_), Fault::Kind::post, post_error.code});
  }
}

}  // namespace ibrelay::worker
