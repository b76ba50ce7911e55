// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// An unmanaged switch: it forwards only as a subnet manager has told it to.
#pragma once

#include "port.h"

enum {
  // With port 0, the ports then fit in one mask of the multicast forwarding table.
  SWITCH_MAX_PORTS = 15,
  SWITCH_MULTICAST_LIDS = 1024,
  SWITCH_NO_PORT = 0xff,
};

// The SwitchInfo attribute.
struct switch_info {
  __be16 linear_capacity;
  __be16 random_capacity;
  __be16 multicast_capacity;
  __be16 linear_top;
  u8 default_ports[3];
  u8 lifetime_and_state_change;
  __be16 lids_per_port;
  __be16 partition_enforcement_capacity;
  u8 capabilities;
} __packed;

enum { SWITCH_PORT_STATE_CHANGED = 4 };

struct subnet_switch {
  char description[IB_DEVICE_NODE_DESC_MAX];
  __be64 guid;
  u8 port_count;
  // Port 0 has no cable. It stands for the switch itself, and holds its LID.
  struct port ports[1 + SWITCH_MAX_PORTS];
  struct switch_info info;
  __be16 pkeys[PKEY_TABLE_LENGTH];
  u8 unicast_table[FIRST_MULTICAST_LID];
  __be16 multicast_table[SWITCH_MULTICAST_LIDS];
};

// Turns a request to the switch into its response.
void switch_answer_smp(struct subnet_switch* self, u8 arrival_port, struct ib_smp* smp);
