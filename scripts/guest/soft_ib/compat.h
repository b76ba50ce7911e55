// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What differs between Linux 6.1 and 6.12.
#pragma once

#include <linux/mm.h>
#include <linux/version.h>
#include <rdma/uverbs_ioctl.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 11, 0)
typedef struct ib_udata create_cq_request;
static inline struct ib_udata* udata_of(create_cq_request* request) { return request; }
#else
typedef struct uverbs_attr_bundle create_cq_request;
static inline struct ib_udata* udata_of(create_cq_request* request) {
  return request ? &request->driver_udata : NULL;
}
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif
