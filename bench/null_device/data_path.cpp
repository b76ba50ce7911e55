// What runs for every message, and so counts towards every figure.

#include <algorithm>
#include <cerrno>

#include "null_device/objects.hpp"

namespace ibrelay::null_device {
namespace {

int post_receives(ibv_qp* pair, ibv_recv_wr* request, ibv_recv_wr** refused) {
  NullPair::Receiving& queue = static_cast<NullPair*>(pair)->receiving;
  EntryRing<PostedReceive>& ring = queue.posted;
  std::uint32_t end = ring.end;
  for (const std::uint32_t limit = ring.begin + ring.capacity; request != nullptr;
       request = request->next) {
    if (end == limit || request->num_sge != 1) [[unlikely]] {
      break;
    }
    const ibv_sge& buffer = *request->sg_list;
    if (buffer.lkey != queue.key || buffer.length < queue.message_size) [[unlikely]] {
      break;
    }
    ring.entries[end++ & ring.mask] = {request->wr_id, buffer.addr};
  }
  ring.end = end;
  if (request == nullptr) return 0;
  *refused = request;
  return EINVAL;
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM) return IBV_WC_SEND;
  return opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
}

template <bool has_peer>
int post_sends_on(NullPair::Sending& queue, ibv_send_wr* request, ibv_send_wr** refused) {
  EntryRing<FinishedSend>& ring = static_cast<NullQueue*>(queue.queue)->finished;
  Tally tally = queue.tally;
  for (; request != nullptr; request = request->next) {
    if (request->opcode > IBV_WR_RDMA_READ) [[unlikely]] {
      break;
    }
    if (request->num_sge != 0) [[likely]] {
      const ibv_sge& buffer = *request->sg_list;
      if (buffer.lkey != queue.key) [[unlikely]] {
        break;
      }
      tally.bytes += buffer.length;
      tally.address_sum += buffer.addr;
    }
    if ((request->send_flags & IBV_SEND_SIGNALED) != 0) {
      if (ring.end - ring.begin == ring.capacity) [[unlikely]] {
        break;
      }
      ring.entries[ring.end++ & ring.mask] = {request->wr_id, queue.qp_num,
                                              completion_opcode(request->opcode)};
    }
    ++tally.requests;
    if constexpr (has_peer) queue.peer->hear(*request);
  }
  queue.tally = tally;
  if (request == nullptr) return 0;
  *refused = request;
  return EINVAL;
}

// Out of line, so that a QP without a peer saves no registers for one.
[[gnu::noinline]] int post_sends_to_peer(NullPair::Sending& queue, ibv_send_wr* request,
                                         ibv_send_wr** refused) {
  return post_sends_on<true>(queue, request, refused);
}

int post_sends(ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
  NullPair::Sending& queue = static_cast<NullPair*>(pair)->sending;
  return queue.peer != nullptr ? post_sends_to_peer(queue, request, refused)
                               : post_sends_on<false>(queue, request, refused);
}

void write_completion(ibv_wc& completion, std::uint64_t wr_id, ibv_wc_opcode opcode,
                      std::uint32_t length, std::uint32_t qp_num) {
  completion = {.wr_id = wr_id,
                .status = IBV_WC_SUCCESS,
                .opcode = opcode,
                .byte_len = length,
                .qp_num = qp_num};
}

/// Completes up to `room` of one QP's receives. Returns how many.
std::uint32_t deliver(NullPair::Receiving& queue, ibv_wc* completions, std::uint32_t room) {
  EntryRing<PostedReceive>& ring = queue.posted;
  const std::uint32_t most = std::min({room, queue.burst, ring.end - ring.begin});
  const PostedReceive* const entries = ring.entries.data();
  const std::uint32_t begin = ring.begin;
  const std::uint32_t mask = ring.mask;
  const std::uint32_t size = queue.message_size;
  const std::uint32_t qp_num = queue.qp_num;
  Peer* const peer = queue.peer;
  std::uint64_t address_sum = 0;
  std::uint32_t count = 0;
  for (; count < most; ++count) {
    const PostedReceive& receive = entries[(begin + count) & mask];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
    if (peer != nullptr && !peer->speak(reinterpret_cast<std::byte*>(receive.address))) break;
    write_completion(completions[count], receive.wr_id, IBV_WC_RECV, size, qp_num);
    address_sum += receive.address;
  }
  ring.begin = begin + count;
  queue.tally.requests += count;
  queue.tally.bytes += std::uint64_t{count} * size;
  queue.tally.address_sum += address_sum;
  return count;
}

/// Gives the queue's fed QPs their turns, until `room` is used or its part of the round is over.
[[gnu::noinline]] std::uint32_t take_turns(NullContext& device, NullQueue& queue,
                                           ibv_wc* completions, std::uint32_t room) {
  std::uint32_t count = 0;
  while (count < room) {
    count += deliver(queue.fed[queue.next_fed]->receiving, completions + count, room - count);
    if (++queue.next_fed != queue.fed.size()) continue;
    queue.next_fed = 0;
    ++queue.round;
    if (++device.queues_through_round == device.fed_queues) {
      device.queues_through_round = 0;
      ++device.round;
    }
    break;
  }
  return count;
}

int poll_queue(ibv_cq* cq, int entries, ibv_wc* completions) {
  auto& queue = *static_cast<NullQueue*>(cq);
  EntryRing<FinishedSend>& ring = queue.finished;
  const auto room = static_cast<std::uint32_t>(entries);
  std::uint32_t count = 0;
  for (; ring.begin != ring.end && count < room; ++count) {
    const FinishedSend& send = ring.entries[ring.begin++ & ring.mask];
    write_completion(completions[count], send.wr_id, send.opcode, 0, send.qp_num);
  }
  auto& device = *static_cast<NullContext*>(cq->context);
  if (!queue.fed.empty() && queue.round == device.round) {
    count += take_turns(device, queue, completions + count,
                        std::min(room - count, device.settings.batch));
  }
  return static_cast<int>(count);
}

}  // namespace

ibv_context_ops data_path() {
  return {.poll_cq = poll_queue,
          .req_notify_cq = [](ibv_cq* /*cq*/, int /*solicited_only*/) { return 0; },
          .post_send = post_sends,
          .post_recv = post_receives};
}

void feed(ibv_qp* pair, std::uint32_t size, Peer* peer) {
  auto& fed = *static_cast<NullPair*>(pair);
  auto& device = *static_cast<NullContext*>(pair->context);
  auto& queue = *static_cast<NullQueue*>(pair->recv_cq);
  fed.receiving.message_size = size;
  fed.receiving.burst = device.settings.burst;
  fed.receiving.peer = fed.sending.peer = peer;
  if (queue.fed.empty()) {
    ++device.fed_queues;
    queue.round = device.round;
  }
  queue.fed.push_back(&fed);
}

void stop_feeding(ibv_qp* pair) { static_cast<NullPair*>(pair)->receiving.burst = 0; }

Tally received_on(const ibv_qp* pair) {
  return static_cast<const NullPair*>(pair)->receiving.tally;
}

Tally sent_on(const ibv_qp* pair) { return static_cast<const NullPair*>(pair)->sending.tally; }

}  // namespace ibrelay::null_device
