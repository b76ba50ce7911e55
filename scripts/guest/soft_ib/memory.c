// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
#include "memory.h"

#include <rdma/ib_umem.h>

// A key is a region's index, followed by a byte that the owner may vary.
enum { KEY_INDEX_SHIFT = 8 };
// Index 1 is left out, because its key 0x100 ends a ConnectX's scatter list.
#define MR_INDEX_LIMIT XA_LIMIT(2, 0xffffff)

enum region_kind { REGION_USER, REGION_FAST, REGION_ALL_KERNEL_MEMORY };

struct region {
  struct ib_mr ib;
  enum region_kind kind;
  bool valid;
  u32 key;
  int access;
  u64 iova;
  u64 length;
  struct ib_umem* umem;
  u32 page_count;
  u32 page_capacity;
  void* pages[];
};

static struct region* to_region(struct ib_mr* mr) { return container_of(mr, struct region, ib); }

static struct region* region_at_index_of(struct ib_pd* pd, u32 key) {
  struct region* region = xa_load(&to_adapter(pd->device)->mrs, key >> KEY_INDEX_SHIFT);
  return region && region->ib.pd == pd ? region : NULL;
}

static struct region* region_for(struct ib_pd* pd, const struct ib_sge* sge, int access) {
  struct region* region = region_at_index_of(pd, sge->lkey);
  if (!region || !region->valid || region->key != sge->lkey) return NULL;
  if ((region->access & access) != access) return NULL;
  if (region->kind == REGION_ALL_KERNEL_MEMORY) return region;
  bool within = sge->addr >= region->iova && sge->length <= region->length &&
                sge->addr - region->iova <= region->length - sge->length;
  return within ? region : NULL;
}

// The pointer is good to the end of its page.
static void* pointer_into(const struct region* region, u64 address) {
  if (region->kind == REGION_ALL_KERNEL_MEMORY) return (void*)address;
  u64 offset = address - (region->iova & PAGE_MASK);
  return region->pages[offset >> PAGE_SHIFT] + offset_in_page(offset);
}

bool buffer_is_valid(struct buffer buffer) {
  for (const struct ib_sge* sge = buffer.sge; sge < buffer.sge + buffer.count; sge++) {
    if (sge->length != 0 && !region_for(buffer.pd, sge, buffer.access)) return false;
  }
  return true;
}

static bool copy_buffer(struct buffer buffer, u32 offset, void* data, u32 length, bool to_buffer) {
  const struct ib_sge* sge = buffer.sge;
  while (length > 0) {
    while (offset >= sge->length) offset -= sge++->length;
    const struct region* region = region_for(buffer.pd, sge, buffer.access);
    if (!region) return false;
    void* place = pointer_into(region, sge->addr + offset);
    u32 step = min3(length, sge->length - offset, (u32)(PAGE_SIZE - offset_in_page(place)));
    memcpy(to_buffer ? place : data, to_buffer ? data : place, step);
    offset += step;
    data += step;
    length -= step;
  }
  return true;
}

bool buffer_read(struct buffer buffer, u32 offset, void* data, u32 length) {
  return copy_buffer(buffer, offset, data, length, false);
}

bool buffer_write(struct buffer buffer, u32 offset, const void* data, u32 length) {
  return copy_buffer(buffer, offset, (void*)data, length, true);
}

atomic64_t* buffer_as_word(struct buffer buffer) {
  const struct region* region = region_for(buffer.pd, buffer.sge, buffer.access);
  return region ? pointer_into(region, buffer.sge->addr) : NULL;
}

bool memory_fast_register(struct ib_pd* pd, u32 key, u64 iova, u64 length, int access) {
  struct region* region = region_at_index_of(pd, key);
  if (!region || region->kind != REGION_FAST) return false;
  region->key = key;
  region->iova = iova;
  region->length = length;
  region->access = access;
  region->valid = true;
  return true;
}

bool memory_invalidate(struct ib_pd* pd, u32 key) {
  struct region* region = region_at_index_of(pd, key);
  if (!region || region->kind != REGION_FAST || (region->valid && region->key != key)) return false;
  region->valid = false;
  return true;
}

static struct region* alloc_region(struct ib_pd* pd, enum region_kind kind, size_t pages) {
  struct region* region = kvzalloc(struct_size(region, pages, pages), GFP_KERNEL);
  if (!region) return NULL;
  region->ib.pd = pd;
  region->kind = kind;
  region->page_capacity = pages;
  return region;
}

static void free_region(struct region* region) {
  ib_umem_release(region->umem);
  kvfree(region);
}

// Gives the region its key, or frees it.
static struct ib_mr* publish_region(struct region* region) {
  struct adapter* adapter = to_adapter(region->ib.pd->device);
  u32 index;
  engine_lock();
  int error = xa_alloc_cyclic(&adapter->mrs, &index, region, MR_INDEX_LIMIT,
                              &adapter->next_mr_index, GFP_NOIO);
  if (error >= 0) region->key = region->ib.lkey = region->ib.rkey = index << KEY_INDEX_SHIFT;
  engine_unlock();
  if (error >= 0) return &region->ib;
  free_region(region);
  return ERR_PTR(error);
}

static struct ib_mr* get_dma_mr(struct ib_pd* pd, int access) {
  struct region* region = alloc_region(pd, REGION_ALL_KERNEL_MEMORY, 0);
  if (!region) return ERR_PTR(-ENOMEM);
  region->access = access;
  region->valid = true;
  return publish_region(region);
}

static struct ib_mr* reg_user_mr(struct ib_pd* pd, u64 start, u64 length, u64 iova, int access,
                                 struct ib_udata* udata) {
  struct ib_umem* umem = ib_umem_get(pd->device, start, length, access);
  if (IS_ERR(umem)) return ERR_CAST(umem);
  struct region* region = alloc_region(pd, REGION_USER, ib_umem_num_pages(umem));
  if (!region) {
    ib_umem_release(umem);
    return ERR_PTR(-ENOMEM);
  }
  struct sg_page_iter page;
  for_each_sgtable_page (&umem->sgt_append.sgt, &page, 0) {
    region->pages[region->page_count++] = page_address(sg_page_iter_page(&page));
  }
  region->umem = umem;
  region->iova = iova;
  region->length = length;
  region->access = access;
  region->valid = true;
  return publish_region(region);
}

static struct ib_mr* alloc_mr(struct ib_pd* pd, enum ib_mr_type type, u32 pages) {
  if (type != IB_MR_TYPE_MEM_REG) return ERR_PTR(-EOPNOTSUPP);
  if (pages > MAX_FAST_REG_PAGES) return ERR_PTR(-EINVAL);
  struct region* region = alloc_region(pd, REGION_FAST, pages);
  return region ? publish_region(region) : ERR_PTR(-ENOMEM);
}

static int append_page(struct ib_mr* mr, u64 address) {
  struct region* region = to_region(mr);
  if (region->page_count == region->page_capacity) return -ENOMEM;
  region->pages[region->page_count++] = (void*)address;
  return 0;
}

static int map_mr_sg(struct ib_mr* mr, struct scatterlist* list, int count, unsigned int* offset) {
  if (mr->page_size != PAGE_SIZE) return -EINVAL;
  to_region(mr)->page_count = 0;
  return ib_sg_to_pages(mr, list, count, offset, append_page);
}

static int dereg_mr(struct ib_mr* mr, struct ib_udata* udata) {
  struct region* region = to_region(mr);
  engine_lock();
  xa_erase(&to_adapter(mr->pd->device)->mrs, region->key >> KEY_INDEX_SHIFT);
  engine_unlock();
  free_region(region);
  return 0;
}

// A protection domain has no state here, since its address identifies it.
struct protection_domain {
  struct ib_pd ib;
};

static int accept_pd_call(struct ib_pd* pd, struct ib_udata* udata) { return 0; }

const struct ib_device_ops memory_ops = {
    .alloc_mr = alloc_mr,
    .alloc_pd = accept_pd_call,
    .dealloc_pd = accept_pd_call,
    .dereg_mr = dereg_mr,
    .get_dma_mr = get_dma_mr,
    .map_mr_sg = map_mr_sg,
    .reg_user_mr = reg_user_mr,
    INIT_RDMA_OBJ_SIZE(ib_pd, protection_domain, ib),
};
