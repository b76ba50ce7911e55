// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What the subnet management agents of adapters and switches have in common.
#pragma once

#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>

#include "port.h"

enum { TRAP_LINK_STATE_CHANGED = 128, TRAP_CAPABILITIES_CHANGED = 144 };

static inline bool mad_is_get_or_set(u8 method) {
  return method == IB_MGMT_METHOD_GET || method == IB_MGMT_METHOD_SET;
}

// Turns a request, whose data holds the answer already, into its response.
void smp_make_response(struct ib_smp* smp, u16 status);

struct ib_node_info smp_node_info(u8 node_type, __be64 guid, u8 port_count, u8 arrival_port);

// Returns a trap from a node's management port to its subnet manager. It is sent only once, since
// the manager's periodic sweep makes up for a lost one.
struct sk_buff* smp_make_trap(const struct port* port, u8 node_type, u16 number);
