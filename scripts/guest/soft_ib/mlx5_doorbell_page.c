// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Notices writes to doorbell registers, which are ordinary memory here. Polling them all the time
// would keep an idle guest busy. So a quiet page is unmapped, the next write to it faults, and the
// page is then polled until it is quiet again.
#include <linux/hrtimer.h>

#include "compat.h"
#include "mlx5.h"

enum { POLL_INTERVAL_NS = 400 * NSEC_PER_USEC, IDLE_POLLS_BEFORE_UNMAPPING = 8 };

// The mutex makes mapping a page and listing it one step, so that no page is writable but unpolled.
static DEFINE_MUTEX(polled_mutex);
static LIST_HEAD(polled_pages);
static struct hrtimer poll_timer;
static struct engine_work poll_work;

static void free_doorbell_page(struct kref* references) {
  struct doorbell_page* page = container_of(references, struct doorbell_page, references);
  put_pid(page->process);
  iput(page->inode);
  free_page((unsigned long)page->memory);
  kfree(page);
}

void doorbell_page_put(struct doorbell_page* page) {
  kref_put(&page->references, free_doorbell_page);
}

static void poll_later(void) {
  if (hrtimer_is_queued(&poll_timer)) return;
  hrtimer_start(&poll_timer, POLL_INTERVAL_NS, HRTIMER_MODE_REL);
}

// All contexts on a device share its inode, so this also unmaps their pages at the same offset.
// That costs them only a fault.
static void stop_polling(struct doorbell_page* page) {
  unmap_mapping_range(page->inode->i_mapping, page->page_offset << PAGE_SHIFT, PAGE_SIZE, true);
  // A write may have come between the last poll and the unmapping.
  doorbells_read(page);
  list_del_init(&page->polled_node);
  doorbell_page_put(page);
}

static void poll_pages(struct engine_work* work) {
  struct doorbell_page *page, *next;
  mutex_lock(&polled_mutex);
  list_for_each_entry_safe (page, next, &polled_pages, polled_node) {
    page->idle_polls = doorbells_read(page) ? 0 : page->idle_polls + 1;
    if (page->idle_polls == IDLE_POLLS_BEFORE_UNMAPPING) stop_polling(page);
  }
  if (!list_empty(&polled_pages)) poll_later();
  mutex_unlock(&polled_mutex);
}

static enum hrtimer_restart schedule_poll(struct hrtimer* timer) {
  engine_schedule(&poll_work);
  return HRTIMER_NORESTART;
}

void doorbells_init(void) {
  engine_work_init(&poll_work, poll_pages);
  hrtimer_init(&poll_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
  poll_timer.function = schedule_poll;
}

static vm_fault_t handle_doorbell_fault(struct vm_fault* fault) {
  struct doorbell_page* page = fault->vma->vm_private_data;
  mutex_lock(&polled_mutex);
  vm_fault_t result = vmf_insert_pfn(fault->vma, fault->address, PHYS_PFN(__pa(page->memory)));
  page->idle_polls = 0;
  if (list_empty(&page->polled_node)) {
    kref_get(&page->references);
    list_add_tail(&page->polled_node, &polled_pages);
  }
  poll_later();
  mutex_unlock(&polled_mutex);
  return result;
}

static void open_doorbell_mapping(struct vm_area_struct* vma) {
  kref_get(&((struct doorbell_page*)vma->vm_private_data)->references);
}

static void close_doorbell_mapping(struct vm_area_struct* vma) {
  doorbell_page_put(vma->vm_private_data);
}

static const struct vm_operations_struct doorbell_vm_ops = {
    .open = open_doorbell_mapping, .close = close_doorbell_mapping, .fault = handle_doorbell_fault};

static void init_doorbell(struct doorbell* doorbell, struct doorbell_page* page) {
  doorbell->page = page;
  INIT_LIST_HEAD(&doorbell->users);
}

static struct doorbell_page* make_doorbell_page(struct ib_device* device,
                                                const struct vm_area_struct* vma) {
  struct doorbell_page* page = kzalloc(sizeof(*page), GFP_KERNEL | __GFP_NOFAIL);
  kref_init(&page->references);
  page->device = device;
  page->process = get_task_pid(current, PIDTYPE_TGID);
  page->memory = (void*)get_zeroed_page(GFP_KERNEL | __GFP_NOFAIL);
  page->inode = vma->vm_file->f_mapping->host;
  ihold(page->inode);
  page->page_offset = vma->vm_pgoff;
  for (int index = 0; index < REGISTERS_PER_PAGE; index++) init_doorbell(&page->send[index], page);
  init_doorbell(&page->arm, page);
  INIT_LIST_HEAD(&page->polled_node);
  return page;
}

// As in mlx5_ib's main.c, the offset's second byte is a command, and the bytes around it an index.
static int page_index_at(unsigned long page_offset) {
  unsigned long index = (page_offset & 0xff) | (page_offset >> 16) << 8;
  switch (page_offset >> 8 & 0xff) {
    case MLX5_IB_MMAP_REGULAR_PAGE:
    case MLX5_IB_MMAP_WC_PAGE:
    case MLX5_IB_MMAP_NC_PAGE: return index < STATIC_PAGES ? index : -EINVAL;
    case MLX5_IB_MMAP_ALLOC_WC:
      return index < DYNAMIC_REGISTERS / REGISTERS_PER_PAGE ? STATIC_PAGES + index : -EINVAL;
    default: return -EINVAL;
  }
}

int doorbell_page_map(struct ib_ucontext* ib, struct vm_area_struct* vma) {
  struct mlx5_context* context = container_of(ib, struct mlx5_context, ib);
  int index = page_index_at(vma->vm_pgoff);
  if (index < 0 || vma_pages(vma) != 1 || !(vma->vm_flags & VM_SHARED)) return -EINVAL;
  struct doorbell_page* page = make_doorbell_page(ib->device, vma);
  int error = xa_insert(&context->pages, index, page, GFP_KERNEL);
  if (error) {
    doorbell_page_put(page);
    return error;
  }
  vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
  vma->vm_ops = &doorbell_vm_ops;
  vma->vm_private_data = page;
  open_doorbell_mapping(vma);
  return 0;
}
