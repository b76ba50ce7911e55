// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A program's context on a ConnectX, and the means by which its commands and memory are reached.
#include <linux/pci_ids.h>
#include <linux/vmalloc.h>
#include <rdma/ib_umem.h>

#include "mlx5.h"

int read_command(struct ib_udata* udata, void* command, size_t size) {
  memset(command, 0, size);
  return ib_copy_from_udata(command, udata, min(size, udata->inlen));
}

int write_response(struct ib_udata* udata, void* response, size_t size) {
  return ib_copy_to_udata(udata, response, min(size, udata->outlen));
}

static void* map_pages_of(struct ib_umem* umem) {
  struct page** pages = kvmalloc_array(ib_umem_num_pages(umem), sizeof(*pages), GFP_KERNEL);
  if (!pages) return NULL;
  struct sg_page_iter page;
  u32 count = 0;
  for_each_sgtable_page (&umem->sgt_append.sgt, &page, 0) pages[count++] = sg_page_iter_page(&page);
  void* start = vmap(pages, count, VM_MAP, PAGE_KERNEL);
  kvfree(pages);
  return start;
}

int pin_memory(struct pinned* pinned, struct ib_device* device, u64 address, size_t length) {
  *pinned = (struct pinned){};
  if (length == 0) return 0;
  struct ib_umem* umem = ib_umem_get(device, address, length, IB_ACCESS_LOCAL_WRITE);
  if (IS_ERR(umem)) return PTR_ERR(umem);
  void* start = map_pages_of(umem);
  if (!start) {
    ib_umem_release(umem);
    return -ENOMEM;
  }
  *pinned = (struct pinned){umem, start + offset_in_page(address)};
  return 0;
}

void unpin_memory(struct pinned* pinned) {
  if (!pinned->umem) return;
  vunmap(pinned->start - offset_in_page(pinned->start));
  ib_umem_release(pinned->umem);
}

static void audit_context(struct engine_work* work) {
  struct mlx5_context* context = container_of(work, struct mlx5_context, audit);
  struct doorbell_page* page;
  unsigned long index;
  xa_for_each (&context->pages, index, page) doorbells_audit(page);
  engine_schedule_at(work, jiffies + HZ);
}

// The response gives a number of static registers, which makes libmlx5 map its register pages with
// plain mmap calls, as it does on kernels that lack the UAR object.
static int alloc_mlx5_context(struct ib_ucontext* ib, struct ib_udata* udata) {
  struct mlx5_context* context = container_of(ib, struct mlx5_context, ib);
  struct mlx5_ib_alloc_ucontext_req_v2 command;
  struct mlx5_ib_alloc_ucontext_resp response = {
      .qp_tab_size = ib->device->attrs.max_qp,
      .bf_reg_size = BLUE_FLAME_REGISTER_SIZE,
      .tot_bfregs = STATIC_REGISTERS,
      .cache_line_size = L1_CACHE_BYTES,
      .max_sq_desc_sz = MAX_SEND_WQE_SIZE,
      .max_rq_desc_sz = MAX_RECEIVE_WQE_SIZE,
      .max_send_wqebb = MAX_QUEUE_DEPTH,
      .max_recv_wr = MAX_QUEUE_DEPTH,
      .max_srq_recv_wr = MAX_QUEUE_DEPTH,
      .num_ports = 1,
      .response_length = min(sizeof(response), udata->outlen),
      .cqe_version = 1,
      .log_uar_size = PAGE_SHIFT,
      .num_uars_per_page = 1,
      .num_dyn_bfregs = DYNAMIC_REGISTERS,
  };
  int error = read_command(udata, &command, sizeof(command));
  if (error) return error;
  // DEVX passes commands to the card's firmware. libmlx5 asks again without it.
  if (command.flags & MLX5_IB_ALLOC_UCTX_DEVX) return -EOPNOTSUPP;
  error = write_response(udata, &response, sizeof(response));
  if (error) return error;
  xa_init(&context->pages);
  engine_work_init(&context->audit, audit_context);
  engine_schedule_at(&context->audit, jiffies + HZ);
  return 0;
}

static void dealloc_mlx5_context(struct ib_ucontext* ib) {
  struct mlx5_context* context = container_of(ib, struct mlx5_context, ib);
  struct doorbell_page* page;
  unsigned long index;
  engine_lock();
  engine_cancel(&context->audit);
  // A mapping can outlive its context, if the adapter has been removed.
  xa_for_each (&context->pages, index, page) page->device = NULL;
  engine_unlock();
  xa_for_each (&context->pages, index, page) doorbell_page_put(page);
  xa_destroy(&context->pages);
}

const struct ib_device_ops mlx5_context_ops = {
    .driver_id = RDMA_DRIVER_MLX5,
    .uverbs_abi_ver = MLX5_IB_UVERBS_ABI_VERSION,
    .alloc_ucontext = alloc_mlx5_context,
    .dealloc_ucontext = dealloc_mlx5_context,
    .mmap = doorbell_page_map,
    INIT_RDMA_OBJ_SIZE(ib_ucontext, mlx5_context, ib),
};

// UCX decides from these two files whether it may write the rings itself.
static ssize_t vendor_show(struct device* device, struct device_attribute* attribute, char* page) {
  return sysfs_emit(page, "0x%04x\n", PCI_VENDOR_ID_MELLANOX);
}

static ssize_t device_show(struct device* device, struct device_attribute* attribute, char* page) {
  return sysfs_emit(page, "0x%04x\n", CONNECTX_6_DEVICE_ID);
}

static DEVICE_ATTR_RO(vendor);
static DEVICE_ATTR_RO(device);
static struct attribute* pci_id_attributes[] = {&dev_attr_vendor.attr, &dev_attr_device.attr, NULL};
const struct attribute_group mlx5_pci_ids = {.attrs = pci_id_attributes};
