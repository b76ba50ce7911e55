// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// The engine is the one thread that does the work of all adapters and switches in a guest.
#pragma once

#include <linux/list.h>
#include <linux/timer.h>

struct engine_work {
  struct list_head node;
  struct timer_list timer;
  void (*run)(struct engine_work* work);
};

int engine_start(void);

// The engine holds this mutex while it runs a work item, and each verb that may sleep takes it. It
// guards every structure that has no lock of its own. Its holder must not touch user memory.
void engine_lock(void);
void engine_unlock(void);

void engine_work_init(struct engine_work* work, void (*run)(struct engine_work* work));
// This may be called in any context.
void engine_schedule(struct engine_work* work);
// The work runs at `deadline`, in jiffies, unless an earlier deadline is pending. It must then ask
// again for the later one.
void engine_schedule_at(struct engine_work* work, unsigned long deadline);
// The caller holds the engine's lock, and nothing may schedule the work any more.
void engine_cancel(struct engine_work* work);
