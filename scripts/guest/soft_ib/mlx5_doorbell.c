// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What a doorbell means. A program first writes a doorbell record in its own memory, and then rings
// a register. The card acts on a record only after a doorbell, and a record that stays without one
// is a violation.
//
// A register keeps only its last write, so a doorbell counts for every queue that shares it. The
// check is therefore exact only for a queue that is alone on its register.
#include <linux/mlx5/doorbell.h>
#include <linux/sched/signal.h>

#include "mlx5.h"
#include "violation.h"

enum {
  // Audits are a second apart.
  AUDITS_BEFORE_VIOLATION = 4,
  // libmlx5 counts four registers to a page, of which it uses the first two.
  NUMBERED_REGISTERS_PER_PAGE = 4,
};

// Returns what has been written since the last call, or 0.
static u64 take_write(struct doorbell* doorbell, u32 offset) {
  __be64* place = doorbell->page->memory + offset;
  if (READ_ONCE(*place) == 0) return 0;
  return be64_to_cpu(xchg(place, 0));
}

static bool has_unannounced_sends(const struct qp_rings* rings) {
  // After a reset, the record is stale until libmlx5 has cleared it.
  return rings->qp->attr.qp_state != IB_QPS_RESET &&
         (u16)read_record(rings->send.record) != rings->send.announced;
}

static void announce_sends(struct qp_rings* rings) {
  struct qp* qp = rings->qp;
  rings->audits_overdue = 0;
  if (!has_unannounced_sends(rings)) return;
  if (qp->attr.qp_state < IB_QPS_RTS) {
    report_violation(qp->ib.device, "QP %u got a send before it was ready", qp->ib.qp_num);
  }
  rings->send.announced = read_record(rings->send.record);
  engine_schedule(&qp->work);
}

// A send's doorbell is the first 8 bytes of its entry, which include the QP's number.
static bool read_send_doorbell(struct doorbell* doorbell, u32 offset) {
  u64 value = take_write(doorbell, offset);
  if (value == 0) return false;
  u32 qpn = (u32)value >> 8;
  bool names_a_user = false;
  struct qp_rings* rings;
  list_for_each_entry (rings, &doorbell->users, doorbell_node) {
    names_a_user |= rings->qp->ib.qp_num == qpn;
    announce_sends(rings);
  }
  if (!names_a_user) {
    report_violation(doorbell->page->device, "a doorbell names QP %u, which is not on its register",
                     qpn);
  }
  return true;
}

static bool read_arm_doorbell(struct doorbell* doorbell) {
  struct cq_ring* ring;
  if (take_write(doorbell, MLX5_CQ_DOORBELL) == 0) return false;
  list_for_each_entry (ring, &doorbell->users, doorbell_node) {
    ring->audits_overdue = 0;
    cq_ring_take_arm_request(ring);
  }
  return true;
}

bool doorbells_read(struct doorbell_page* page) {
  if (!page->device) return false;
  bool rung = read_arm_doorbell(&page->arm);
  // Programs write to the two halves of a send register in turn.
  for (int half = 0; half < 2 * REGISTERS_PER_PAGE; half++) {
    rung |= read_send_doorbell(&page->send[half / 2],
                               MLX5_BF_OFFSET + half * BLUE_FLAME_REGISTER_SIZE / 2);
  }
  return rung;
}

// Whether the thread has been kept from running for a second: it is stopped, blocked in the kernel
// or waiting for a CPU.
static bool is_held_up(const struct task_struct* thread) {
  if (READ_ONCE(thread->__state) & TASK_INTERRUPTIBLE) return false;
  return (s64)(current->se.exec_start - thread->se.exec_start) > NSEC_PER_SEC;
}

// A thread that is held up or killed between its two writes has done nothing wrong.
static bool could_have_rung(const struct doorbell_page* page) {
  struct task_struct* thread;
  rcu_read_lock();
  struct task_struct* process = pid_task(page->process, PIDTYPE_TGID);
  bool could = process && !(process->signal->flags & SIGNAL_GROUP_EXIT);
  if (could) {
    for_each_thread (process, thread) could &= !is_held_up(thread);
  }
  rcu_read_unlock();
  return could;
}

static bool becomes_violation(const struct doorbell_page* page, bool unannounced, u32* overdue) {
  if (!unannounced) *overdue = 0;
  return unannounced && could_have_rung(page) && ++*overdue == AUDITS_BEFORE_VIOLATION;
}

void doorbells_audit(struct doorbell_page* page) {
  struct qp_rings* rings;
  struct cq_ring* ring;
  for (struct doorbell* send = page->send; send < page->send + REGISTERS_PER_PAGE; send++) {
    list_for_each_entry (rings, &send->users, doorbell_node) {
      bool unannounced = rings->qp->attr.qp_state != IB_QPS_ERR && has_unannounced_sends(rings);
      if (!becomes_violation(page, unannounced, &rings->audits_overdue)) continue;
      report_violation(page->device, "QP %u has a doorbell record without its doorbell",
                       rings->qp->ib.qp_num);
    }
  }
  list_for_each_entry (ring, &page->arm.users, doorbell_node) {
    if (!becomes_violation(page, cq_ring_has_arm_request(ring), &ring->audits_overdue)) {
      continue;
    }
    report_violation(page->device, "a CQ has an arming record without its doorbell");
  }
}

static struct doorbell* find_register(struct mlx5_context* context, u32 number) {
  struct doorbell_page* page = xa_load(&context->pages, number / REGISTERS_PER_PAGE);
  return page ? &page->send[number % REGISTERS_PER_PAGE] : NULL;
}

// As in mlx5_ib's alloc_bfreg, the first QPs get a dedicated register, and later ones the least
// used of those that are shared. Register 0 has no BlueFlame buffer, and is left out.
static u32 choose_static_register(struct mlx5_context* context) {
  u32 best = 1, fewest_users = U32_MAX;
  for (u32 number = 1; number < STATIC_REGISTERS; number++) {
    const struct doorbell* doorbell = find_register(context, number);
    if (!doorbell) continue;
    if (number >= STATIC_REGISTERS - DEDICATED_REGISTERS) {
      if (doorbell->user_count == 0) return number;
    } else if (doorbell->user_count < fewest_users) {
      best = number;
      fewest_users = doorbell->user_count;
    }
  }
  return best;
}

int doorbell_attach(struct mlx5_context* context, struct qp_rings* rings,
                    const struct mlx5_ib_create_qp* command) {
  u32 number = command->flags & MLX5_QP_FLAG_BFREG_INDEX ? STATIC_REGISTERS + command->bfreg_index
                                                         : choose_static_register(context);
  rings->doorbell = find_register(context, number);
  if (!rings->doorbell) return -EINVAL;
  list_add_tail(&rings->doorbell_node, &rings->doorbell->users);
  rings->doorbell->user_count++;
  return number / REGISTERS_PER_PAGE * NUMBERED_REGISTERS_PER_PAGE + number % REGISTERS_PER_PAGE;
}

void doorbell_detach(struct qp_rings* rings) {
  list_del(&rings->doorbell_node);
  rings->doorbell->user_count--;
}
