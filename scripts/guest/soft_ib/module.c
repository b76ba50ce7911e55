// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// InfiniBand adapters and switches in software, for the lab's guests. README.md maps the files.
#include <linux/module.h>
#include <rdma/rdma_netlink.h>

#include "adapter.h"
#include "mlx5.h"

static int add_generic_adapter(const char* name, struct net_device* cable) {
  return adapter_add(name, cable, CARD_IB);
}

static int add_connectx_adapter(const char* name, struct net_device* cable) {
  return adapter_add(name, cable, CARD_CONNECTX);
}

// These serve `rdma link add NAME type ib|connectx netdev CABLE`.
static struct rdma_link_ops generic_link = {.type = "ib", .newlink = add_generic_adapter};
static struct rdma_link_ops connectx_link = {.type = "connectx", .newlink = add_connectx_adapter};

// The module has no exit function, because a guest is thrown away after its command.
static int __init soft_ib_init(void) {
  int error = engine_start();
  if (error) return error;
  doorbells_init();
  rdma_link_register(&generic_link);
  rdma_link_register(&connectx_link);
  return 0;
}

module_init(soft_ib_init);
MODULE_DESCRIPTION("InfiniBand adapters and switches in software, for tests");
// Linux offers its RDMA core's functions only to modules that are available under the GPL.
MODULE_LICENSE("GPL and additional rights");
