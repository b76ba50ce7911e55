// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What libmlx5 sees of a ConnectX: rings and doorbell records in the program's memory, and pages of
// doorbell registers. The formats come from Linux's own headers, and not from ibrelay's, so that a
// mistake in ibrelay's cannot cancel out.
#pragma once

#include <linux/kref.h>
#include <linux/mlx5/qp.h>
#include <rdma/mlx5-abi.h>
#include <rdma/uverbs_ioctl.h>

#include "queues.h"

enum {
  // A context starts with 16 registers for sends, two to a page. The last four serve one QP each.
  REGISTERS_PER_PAGE = 2,
  STATIC_REGISTERS = 16,
  DEDICATED_REGISTERS = 4,
  STATIC_PAGES = STATIC_REGISTERS / REGISTERS_PER_PAGE,
  // Each thread domain takes a register of its own from further pages.
  DYNAMIC_REGISTERS = 1024,
  BLUE_FLAME_REGISTER_SIZE = 512,
  MAX_SEND_WQE_SIZE = 1024,
  MAX_RECEIVE_WQE_SIZE = 512,
  SEGMENT_SIZE = 16,
};

// A range of a program's memory, mapped into the kernel.
struct pinned {
  struct ib_umem* umem;
  void* start;
};

struct doorbell {
  struct doorbell_page* page;
  // The qp_rings or, for the register that arms CQs, the cq_rings that use it.
  struct list_head users;
  u32 user_count;
};

// A page of registers. Its context, its mappings and the poller each hold a reference.
struct doorbell_page {
  struct kref references;
  struct ib_device* device;
  struct pid* process;
  void* memory;
  struct inode* inode;
  unsigned long page_offset;
  struct doorbell send[REGISTERS_PER_PAGE];
  struct doorbell arm;
  // The page is on the poller's list while a program can write to it without a fault.
  struct list_head polled_node;
  u32 idle_polls;
};

struct mlx5_context {
  struct ib_ucontext ib;
  // The static pages come first, and then the dynamic ones.
  struct xarray pages;
  struct engine_work audit;
};

struct receive_ring {
  struct ib_device* device;
  void* entries;
  const __be32* record;
  u32 count;
  u32 stride;
  u16 fetched;
  // An SRQ's entries form a linked list, and its memory belongs to no QP.
  bool is_linked;
  u16 next_index;
  u32 user_index;
  struct pinned own_buffer, own_record;
};

// Positions count blocks of 64 bytes, and run freely.
struct send_ring {
  void* blocks;
  const __be32* record;
  u32 count;
  // In this order: the end of what completions have handed back to the program, of what the card
  // has fetched, and of what doorbells have announced.
  u16 released;
  u16 fetched;
  u16 announced;
  bool overrun;
};

struct qp_rings {
  struct qp* qp;
  struct pinned buffer, record;
  struct send_ring send;
  struct receive_ring receive;
  u32 user_index;
  bool scatters_to_cqe;
  struct doorbell* doorbell;
  struct list_head doorbell_node;
  u32 audits_overdue;
};

struct cq_ring {
  struct cq* cq;
  struct pinned buffer, record;
  u32 entry_size;
  bool ignores_overrun;
  u32 produced;
  u32 solicited_end;
  // The value of `produced` at the last completion event.
  u32 reported_end;
  enum ib_cq_notify_flags armed;
  u8 armed_sequence;
  // The sequence number of the last request that had its event, or -1.
  s8 answered_sequence;
  struct doorbell* doorbell;
  struct list_head doorbell_node;
  u32 audits_overdue;
};

// The program writes its entries first and their record afterwards.
static inline u32 read_record(const __be32* record) {
  return be32_to_cpu(smp_load_acquire(record));
}

static inline struct mlx5_context* context_of(struct ib_udata* udata) {
  return rdma_udata_to_drv_context(udata, struct mlx5_context, ib);
}

// mlx5_context.c. None of these may be called with the engine's lock.
extern const struct ib_device_ops mlx5_context_ops;
extern const struct attribute_group mlx5_pci_ids;
// Versions of libmlx5 differ in how much of a command or a response they know.
int read_command(struct ib_udata* udata, void* command, size_t size);
int write_response(struct ib_udata* udata, void* response, size_t size);
int pin_memory(struct pinned* pinned, struct ib_device* device, u64 address, size_t length);
void unpin_memory(struct pinned* pinned);

// mlx5_doorbell_page.c
void doorbells_init(void);
int doorbell_page_map(struct ib_ucontext* context, struct vm_area_struct* vma);
void doorbell_page_put(struct doorbell_page* page);

// mlx5_doorbell.c. These need the engine's lock. doorbells_read returns whether any had been rung.
bool doorbells_read(struct doorbell_page* page);
void doorbells_audit(struct doorbell_page* page);
// Returns the register's number as libmlx5 counts them, or an error.
int doorbell_attach(struct mlx5_context* context, struct qp_rings* rings,
                    const struct mlx5_ib_create_qp* command);
void doorbell_detach(struct qp_rings* rings);

// mlx5_qp.c
int qp_rings_create(struct qp* qp, struct ib_udata* udata);
void qp_rings_reset(struct qp_rings* rings);
void qp_rings_free(struct qp_rings* rings);
bool qp_scatters_to_cqe(const struct qp* qp, u32 length);
int srq_ring_create(struct srq* srq, struct ib_srq_attr* attr, struct ib_udata* udata);
void srq_ring_destroy(struct srq* srq);

// mlx5_wqe.c
struct wqe* send_ring_fetch(struct qp* qp);
struct wqe* receive_ring_fetch(struct receive_ring* ring);
u32 receive_ring_length(const struct receive_ring* ring);

// mlx5_cq.c
int cq_ring_create(struct cq* cq, u32 flags, struct ib_udata* udata);
int cq_ring_resize(struct cq* cq, int depth, struct ib_udata* udata);
void cq_ring_destroy(struct cq* cq);
// Returns false if the ring is full.
bool cq_ring_add(struct cq* cq, const struct completion_entry* entry, bool solicited);
bool cq_ring_has_arm_request(const struct cq_ring* ring);
void cq_ring_take_arm_request(struct cq_ring* ring);
