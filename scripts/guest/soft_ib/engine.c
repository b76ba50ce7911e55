// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
#include "engine.h"

#include <linux/kthread.h>
#include <linux/mutex.h>
#include <linux/sched/mm.h>
#include <linux/wait.h>

static DEFINE_MUTEX(engine_mutex);
static DEFINE_SPINLOCK(scheduled_lock);
static LIST_HEAD(scheduled_work);
static DECLARE_WAIT_QUEUE_HEAD(engine_wakeup);

void engine_lock(void) { mutex_lock(&engine_mutex); }

void engine_unlock(void) { mutex_unlock(&engine_mutex); }

void engine_schedule(struct engine_work* work) {
  unsigned long flags;
  spin_lock_irqsave(&scheduled_lock, flags);
  if (list_empty(&work->node)) list_add_tail(&work->node, &scheduled_work);
  spin_unlock_irqrestore(&scheduled_lock, flags);
  wake_up(&engine_wakeup);
}

static void schedule_on_expiry(struct timer_list* timer) {
  engine_schedule(container_of(timer, struct engine_work, timer));
}

void engine_work_init(struct engine_work* work, void (*run)(struct engine_work* work)) {
  INIT_LIST_HEAD(&work->node);
  timer_setup(&work->timer, schedule_on_expiry, 0);
  work->run = run;
}

void engine_schedule_at(struct engine_work* work, unsigned long deadline) {
  timer_reduce(&work->timer, deadline);
}

void engine_cancel(struct engine_work* work) {
  timer_delete_sync(&work->timer);
  spin_lock_irq(&scheduled_lock);
  list_del_init(&work->node);
  spin_unlock_irq(&scheduled_lock);
}

static struct engine_work* take_scheduled_work(void) {
  spin_lock_irq(&scheduled_lock);
  struct engine_work* work = list_first_entry_or_null(&scheduled_work, struct engine_work, node);
  if (work) list_del_init(&work->node);
  spin_unlock_irq(&scheduled_lock);
  return work;
}

static int run_engine(void* unused) {
  // Reclaiming memory must not wait for NVMe or NFS, whose traffic this thread carries.
  memalloc_noio_save();
  while (!kthread_should_stop()) {
    wait_event_idle(engine_wakeup, !list_empty(&scheduled_work));
    engine_lock();
    struct engine_work* work = take_scheduled_work();
    if (work) work->run(work);
    engine_unlock();
    cond_resched();
  }
  return 0;
}

int engine_start(void) {
  struct task_struct* thread = kthread_run(run_engine, NULL, "soft_ib");
  if (IS_ERR(thread)) return PTR_ERR(thread);
  // A card makes progress while a program spins on its CQ, so the engine must preempt programs.
  sched_set_fifo_low(thread);
  return 0;
}
