// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Sets up the rings of QPs and SRQs from the commands of libmlx5.
#include "mlx5.h"

enum {
  SUPPORTED_QP_FLAGS =
      MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE | MLX5_QP_FLAG_BFREG_INDEX,
  RECORD_SIZE = 2 * sizeof(__be32),
};

static bool is_ring_size(u32 count) {
  return count == 0 || (is_power_of_2(count) && count <= MAX_QUEUE_DEPTH);
}

static int check_qp_command(const struct mlx5_ib_create_qp* command) {
  if (command->flags & ~SUPPORTED_QP_FLAGS) return -EOPNOTSUPP;
  bool valid = is_ring_size(command->sq_wqe_count) && is_ring_size(command->rq_wqe_count) &&
               command->rq_wqe_shift <= ilog2(MAX_RECEIVE_WQE_SIZE);
  return valid ? 0 : -EINVAL;
}

// One buffer holds the receive ring and then the send ring, as in mlx5_ib's set_user_buf_size.
static int pin_qp_rings(struct qp_rings* rings, const struct mlx5_ib_create_qp* command) {
  struct ib_device* device = rings->qp->ib.device;
  size_t receive_size = command->rq_wqe_count << command->rq_wqe_shift;
  size_t send_size = command->sq_wqe_count * MLX5_SEND_WQE_BB;
  int error = pin_memory(&rings->buffer, device, command->buf_addr, receive_size + send_size);
  if (!error) error = pin_memory(&rings->record, device, command->db_addr, RECORD_SIZE);
  if (error) return error;
  const __be32* record = rings->record.start;
  rings->receive = (struct receive_ring){.device = device,
                                         .entries = rings->buffer.start,
                                         .record = &record[MLX5_RCV_DBR],
                                         .count = command->rq_wqe_count,
                                         .stride = 1 << command->rq_wqe_shift};
  rings->send = (struct send_ring){.blocks = rings->buffer.start + receive_size,
                                   .record = &record[MLX5_SND_DBR],
                                   .count = command->sq_wqe_count};
  return 0;
}

// Once this has set qp->rings, destroying the QP frees them, even if this fails.
int qp_rings_create(struct qp* qp, struct ib_udata* udata) {
  struct mlx5_ib_create_qp command;
  int error = read_command(udata, &command, sizeof(command)) ?: check_qp_command(&command);
  if (error) return error;
  struct qp_rings* rings = kzalloc(sizeof(*rings), GFP_KERNEL);
  if (!rings) return -ENOMEM;
  rings->qp = qp;
  rings->user_index = command.uidx;
  rings->scatters_to_cqe = command.flags & MLX5_QP_FLAG_SCATTER_CQE;
  int number = pin_qp_rings(rings, &command);
  if (number == 0) {
    engine_lock();
    number = doorbell_attach(context_of(udata), rings, &command);
    engine_unlock();
  }
  if (number < 0) {
    qp_rings_free(rings);
    return number;
  }
  qp->rings = rings;
  if (rings->receive.count > 0) qp->receives.ring = &rings->receive;
  qp->attr.cap.max_recv_wr = rings->receive.count;
  struct mlx5_ib_create_qp_resp response = {.bfreg_index = number};
  return write_response(udata, &response, sizeof(response));
}

void qp_rings_reset(struct qp_rings* rings) {
  rings->send.released = rings->send.fetched = rings->send.announced = 0;
  rings->send.overrun = false;
  rings->receive.fetched = 0;
}

void qp_rings_free(struct qp_rings* rings) {
  unpin_memory(&rings->buffer);
  unpin_memory(&rings->record);
  kfree(rings);
}

// mlx5_ib's create_user_qp lets the card put a small message in the first half of its completion
// entry, on RC and UC. The receive's buffer stays untouched until libmlx5 copies the message there.
bool qp_scatters_to_cqe(const struct qp* qp, u32 length) {
  if (!qp->rings || !qp->rings->scatters_to_cqe || length == 0) return false;
  return length <= to_cq(qp->ib.recv_cq)->ring->entry_size / 2;
}

// The sizes are those of mlx5_ib_create_srq. Once this has set the ring, destroying the SRQ frees
// it.
int srq_ring_create(struct srq* srq, struct ib_srq_attr* attr, struct ib_udata* udata) {
  struct mlx5_ib_create_srq command;
  int error = read_command(udata, &command, sizeof(command));
  if (error) return error;
  if (command.flags) return -EOPNOTSUPP;
  struct receive_ring* ring = kzalloc(sizeof(*ring), GFP_KERNEL);
  if (!ring) return -ENOMEM;
  srq->queue.ring = ring;
  ring->device = srq->ib.device;
  ring->count = roundup_pow_of_two(attr->max_wr + 1);
  ring->stride = roundup_pow_of_two((1 + (attr->max_sge ?: 1)) * SEGMENT_SIZE);
  ring->is_linked = true;
  ring->user_index = command.uidx;
  attr->max_wr = srq->queue.posted.depth = ring->count - 1;

  error = pin_memory(&ring->own_buffer, ring->device, command.buf_addr, ring->count * ring->stride);
  if (!error) error = pin_memory(&ring->own_record, ring->device, command.db_addr, sizeof(__be32));
  if (error) return error;
  ring->entries = ring->own_buffer.start;
  ring->record = ring->own_record.start;
  struct mlx5_ib_create_srq_resp response = {.srqn = srq->number};
  return write_response(udata, &response, sizeof(response));
}

void srq_ring_destroy(struct srq* srq) {
  unpin_memory(&srq->queue.ring->own_buffer);
  unpin_memory(&srq->queue.ring->own_record);
  kfree(srq->queue.ring);
}
