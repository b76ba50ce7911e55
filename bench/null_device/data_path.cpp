// What runs for every message, and so counts towards every figure.

#include <algorithm>
#include <cerrno>

#include "null_device/objects.hpp"

namespace ibrelay::null_device {
namespace {

template <typename Request>
int refuse_request(Request* request, Request** refused) {
  *refused = request;
  return EINVAL;
}

int post_receives(ibv_qp* pair, ibv_recv_wr* request, ibv_recv_wr** refused) {
  ReceiveQueue& queue = static_cast<NullPair*>(pair)->receives;
  EntryRing<PostedReceive>& ring = queue.posted;
  const std::uint64_t limit = ring.begin + ring.capacity;
  std::uint64_t end = ring.end;
  do {
    const ibv_sge* const buffer = request->sg_list;
    if (end == limit || request->num_sge != 1 || buffer->lkey != queue.key ||
        buffer->length < queue.message_size) [[unlikely]] {
      ring.end = end;
      if (end == limit || request->num_sge != 0 || request->next != nullptr ||
          queue.message_size != 0) {
        return refuse_request(request, refused);
      }
      // A lone receive with no buffer, for an empty message.
      ring.entries[ring.end++ & ring.mask] = {request->wr_id, 0};
      return 0;
    }
    ring.entries[end++ & ring.mask] = {request->wr_id, buffer->addr};
  } while ((request = request->next) != nullptr);
  ring.end = end;
  return 0;
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM) [[likely]] {
    return IBV_WC_SEND;
  }
  return opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
}

template <bool with_peers>
int post_sends(ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
  SendQueue& queue = static_cast<NullPair*>(pair)->sends;
  do {
    if (request->opcode > IBV_WR_RDMA_READ) [[unlikely]] {
      return refuse_request(request, refused);
    }
    if (request->num_sge != 0) [[likely]] {
      const ibv_sge& buffer = *request->sg_list;
      if (buffer.lkey != queue.key) [[unlikely]] {
        return refuse_request(request, refused);
      }
      queue.tally.bytes += buffer.length;
      queue.tally.address_sum += buffer.addr;
    }
    if ((request->send_flags & IBV_SEND_SIGNALED) != 0) {
      EntryRing<FinishedSend>& ring = queue.completions->finished;
      if (ring.end - ring.begin == ring.capacity) [[unlikely]] {
        return refuse_request(request, refused);
      }
      ring.entries[ring.end++ & ring.mask] = {request->wr_id, queue.qp_num,
                                              completion_opcode(request->opcode)};
    }
    ++queue.tally.requests;
    if (with_peers && queue.peer != nullptr) queue.peer->hear(*request);
  } while ((request = request->next) != nullptr);
  return 0;
}

void write_completion(ibv_wc& completion, std::uint64_t wr_id, ibv_wc_opcode opcode,
                      std::uint32_t length, std::uint32_t qp_num) {
  // The fields that a provider fills on a reliable connection over Ethernet.
  completion.wr_id = wr_id;
  completion.status = IBV_WC_SUCCESS;
  completion.opcode = opcode;
  completion.byte_len = length;
  completion.qp_num = qp_num;
  completion.src_qp = 0;
  completion.wc_flags = 0;
}

/// Completes up to `room` of one QP's receives. Returns the end of what it wrote.
template <bool with_peers>
[[gnu::always_inline]] inline ibv_wc* deliver(ReceiveQueue& queue, ibv_wc* completion,
                                              std::uint32_t room) {
  EntryRing<PostedReceive>& ring = queue.posted;
  std::uint64_t position = ring.begin;
  const std::uint64_t end = std::min(ring.end, position + std::min(room, queue.messages_a_turn));
  for (; position != end; ++position) {
    const PostedReceive receive = ring.entries[position & ring.mask];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
    auto* const message = reinterpret_cast<std::byte*>(receive.address);
    if (with_peers && queue.peer != nullptr && !queue.peer->speak(message)) break;
    write_completion(*completion++, receive.wr_id, IBV_WC_RECV, queue.message_size, queue.qp_num);
    queue.address_sum += receive.address;
  }
  ring.begin = position;
  return completion;
}

/// The receive queue whose turn it is.
ReceiveQueue& take_turn(NullContext& device, NullQueue& queue) {
  ReceiveQueue& fed = *queue.next_fed;
  queue.next_fed = fed.next;
  if (fed.next == nullptr) {
    queue.next_fed = queue.first_fed;
    ++queue.round;
    if (--device.queues_left_in_round == 0) {
      device.queues_left_in_round = device.fed_queues;
      ++device.round;
    }
  }
  return fed;
}

template <bool interleave, bool with_peers>
int poll_queue(ibv_cq* cq, int entries, ibv_wc* completions) {
  auto& queue = *static_cast<NullQueue*>(cq);
  EntryRing<FinishedSend>& ring = queue.finished;
  auto room = static_cast<std::uint32_t>(entries);
  ibv_wc* next = completions;
  for (; ring.begin != ring.end && room != 0; --room) {
    const FinishedSend send = ring.entries[ring.begin++ & ring.mask];
    write_completion(*next++, send.wr_id, send.opcode, 0, send.qp_num);
  }
  // A queue of sends belongs to the other port's worker, which must not read this one's round.
  if (queue.next_fed == nullptr) return static_cast<int>(next - completions);
  auto& device = *static_cast<NullContext*>(cq->context);
  if constexpr (interleave) {
    room = std::min(room, device.settings.batch);
    for (const std::uint64_t round = device.round; room != 0 && queue.round == round; --room) {
      next = deliver<with_peers>(take_turn(device, queue), next, 1);
    }
  } else if (queue.round == device.round) {
    next = deliver<with_peers>(take_turn(device, queue), next, room);
  }
  return static_cast<int>(next - completions);
}

template <bool with_peers>
ibv_context_ops data_path_for(bool interleave) {
  return {.poll_cq = interleave ? poll_queue<true, with_peers> : poll_queue<false, with_peers>,
          .req_notify_cq = [](ibv_cq* /*cq*/, int /*solicited_only*/) { return 0; },
          .post_send = post_sends<with_peers>,
          .post_recv = post_receives};
}

}  // namespace

ibv_context_ops data_path(bool interleave, bool with_peers) {
  return with_peers ? data_path_for<true>(interleave) : data_path_for<false>(interleave);
}

void feed(ibv_qp* pair, std::uint32_t size, Peer* peer) {
  auto& device = *static_cast<NullContext*>(pair->context);
  ReceiveQueue& fed = static_cast<NullPair*>(pair)->receives;
  fed.message_size = size;
  fed.messages_a_turn = device.settings.batch;
  fed.peer = static_cast<NullPair*>(pair)->sends.peer = peer;
  if (peer != nullptr) device.ops = data_path(device.settings.interleave, /*with_peers=*/true);

  auto& queue = *static_cast<NullQueue*>(pair->recv_cq);
  if (queue.first_fed == nullptr) {
    ++device.fed_queues;
    ++device.queues_left_in_round;
    queue.round = device.round;
  }
  fed.next = queue.first_fed;
  queue.first_fed = queue.next_fed = &fed;
}

void stop_feeding(ibv_qp* pair) { static_cast<NullPair*>(pair)->receives.messages_a_turn = 0; }

std::vector<std::byte*> posted_on(const ibv_qp* pair) {
  const EntryRing<PostedReceive>& ring = static_cast<const NullPair*>(pair)->receives.posted;
  std::vector<std::byte*> buffers;
  for (std::uint64_t position = ring.begin; position != ring.end; ++position) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
    buffers.push_back(reinterpret_cast<std::byte*>(ring.entries[position & ring.mask].address));
  }
  return buffers;
}

Tally received_on(const ibv_qp* pair) {
  const ReceiveQueue& queue = static_cast<const NullPair*>(pair)->receives;
  return {queue.posted.begin, queue.posted.begin * queue.message_size, queue.address_sum};
}

Tally sent_on(const ibv_qp* pair) { return static_cast<const NullPair*>(pair)->sends.tally; }

}  // namespace ibrelay::null_device
