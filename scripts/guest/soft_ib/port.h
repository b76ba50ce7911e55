// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// A port of an adapter or of a switch. Its cable is an Ethernet interface of the guest.
#pragma once

#include <linux/netdevice.h>
#include <rdma/ib_smi.h>

#include "engine.h"
#include "packet.h"

enum { PKEY_TABLE_LENGTH = 32, PORT_INFO_CLIENT_REREGISTER = 0x80 };

struct port {
  // The owner sets these three before port_init. `receive` takes over the packet.
  u8 number;
  void (*receive)(struct port* port, struct sk_buff* skb);
  void (*state_changed)(struct port* port, enum ib_port_state old_state);

  struct net_device* cable;
  bool enabled;
  enum ib_port_state state;
  u32 capabilities;
  enum ib_mtu max_mtu;
  // The link reports one lane at SDR, as over a bad cable. Packets are no slower for that.
  bool is_degraded;
  // What the subnet manager has set. port_get_info adds the fields that it cannot set.
  struct ib_port_info info;
  struct sk_buff_head arrivals;
  struct engine_work work;
};

void port_init(struct port* port);
// These two are called without the engine's lock. Only a port that is enabled trains its link.
int port_attach(struct port* port, struct net_device* cable);
void port_detach(struct port* port);
void port_set_enabled(struct port* port, bool enabled);

// Each takes over the packet. A port drops what its state or its MTU does not let it carry.
void port_transmit(struct port* port, struct sk_buff* skb);
void port_loop_back(struct port* port, struct sk_buff* skb);

void port_get_info(const struct port* port, u8 arrival_port, struct ib_port_info* info);
// Returns false if the change of state is not allowed.
bool port_set_info(struct port* port, const struct ib_port_info* info);
u8 port_physical_state(const struct port* port);
// Returns a GUID made from the cable's MAC address, so that it is unique and outlives the adapter.
__be64 port_make_guid(const struct net_device* cable, u8 variant);

static inline u16 port_lid(const struct port* port) { return be16_to_cpu(port->info.lid); }
static inline u16 port_sm_lid(const struct port* port) { return be16_to_cpu(port->info.sm_lid); }
// The subnet manager chooses the largest MTU that both ends of the cable support.
static inline enum ib_mtu port_mtu(const struct port* port) {
  return port->info.neighbormtu_mastersmsl >> 4;
}
static inline u8 port_lmc(const struct port* port) { return port->info.mkeyprot_resv_lmc & 7; }
static inline u8 port_path_bits(const struct port* port, u16 lid) {
  return lid & (BIT(port_lmc(port)) - 1);
}
static inline bool port_has_lid(const struct port* port, u16 lid) {
  return lid != 0 && lid - port_path_bits(port, lid) == port_lid(port);
}
