// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Writing "DESCRIPTION CABLE..." to /sys/module/soft_ib/parameters/add_switch makes a switch.
#include "switch.h"

#include <linux/moduleparam.h>

#include "smp.h"

static struct subnet_switch* switch_of(struct port* port) {
  return container_of(port - port->number, struct subnet_switch, ports[0]);
}

static void send_through(struct subnet_switch* self, u8 number, struct sk_buff* skb) {
  if (number == 0 || number > self->port_count) return kfree_skb(skb);
  port_transmit(&self->ports[number], skb);
}

static void forward_unicast(struct subnet_switch* self, struct sk_buff* skb) {
  u16 dlid = packet_of(skb)->dlid;
  bool in_table = dlid < FIRST_MULTICAST_LID && dlid <= be16_to_cpu(self->info.linear_top);
  send_through(self, in_table ? self->unicast_table[dlid] : SWITCH_NO_PORT, skb);
}

static void forward_multicast(struct subnet_switch* self, u8 arrival_port, struct sk_buff* skb) {
  u16 index = packet_of(skb)->dlid - FIRST_MULTICAST_LID;
  u16 mask = index < SWITCH_MULTICAST_LIDS ? be16_to_cpu(self->multicast_table[index]) : 0;
  for (u8 number = 1; number <= self->port_count; number++) {
    if (number == arrival_port || !(mask & BIT(number))) continue;
    send_through(self, number, skb_copy(skb, GFP_NOIO | __GFP_NOFAIL));
  }
  consume_skb(skb);
}

// In a directed route, hop_ptr numbers the cable on which the packet travels, from 1. Routes that
// begin or end with a LID-routed part are not supported.
static void forward_directed(struct subnet_switch* self, u8 arrival_port, struct sk_buff* skb) {
  struct ib_smp* smp = (struct ib_smp*)packet_of(skb)->payload;
  if (smp->hop_cnt >= IB_SMP_MAX_PATH_HOPS || smp->hop_ptr == 0 || smp->hop_ptr > smp->hop_cnt) {
    return kfree_skb(skb);
  }
  if (ib_get_smp_direction(smp)) return send_through(self, smp->return_path[--smp->hop_ptr], skb);

  smp->return_path[smp->hop_ptr] = arrival_port;
  if (smp->hop_ptr < smp->hop_cnt)
    return send_through(self, smp->initial_path[++smp->hop_ptr], skb);
  if (!mad_is_get_or_set(smp->method)) return consume_skb(skb);
  switch_answer_smp(self, arrival_port, smp);
  send_through(self, arrival_port, skb);
}

static void answer_lid_routed(struct subnet_switch* self, u8 arrival_port, struct sk_buff* skb) {
  struct packet* packet = packet_of(skb);
  struct ib_smp* smp = (struct ib_smp*)packet->payload;
  if (!mad_is_get_or_set(smp->method)) return consume_skb(skb);
  switch_answer_smp(self, arrival_port, smp);
  swap(packet->slid, packet->dlid);
  forward_unicast(self, skb);
}

static void switch_receive(struct port* port, struct sk_buff* skb) {
  struct subnet_switch* self = switch_of(port);
  const struct packet* packet = packet_of(skb);
  bool is_smp = packet_is_smp(packet) && packet->length == sizeof(struct ib_smp);
  if (is_smp && packet->dlid == PERMISSIVE_LID) {
    forward_directed(self, port->number, skb);
  } else if (is_smp && port_has_lid(&self->ports[0], packet->dlid)) {
    answer_lid_routed(self, port->number, skb);
  } else if (is_multicast_lid(packet->dlid)) {
    forward_multicast(self, port->number, skb);
  } else {
    forward_unicast(self, skb);
  }
}

// The subnet manager hears of each link that comes or goes, and then sweeps at once.
static void switch_port_changed(struct port* port, enum ib_port_state old_state) {
  struct subnet_switch* self = switch_of(port);
  if (old_state != IB_PORT_DOWN && port->state != IB_PORT_DOWN) return;
  self->info.lifetime_and_state_change |= SWITCH_PORT_STATE_CHANGED;
  if (port_sm_lid(&self->ports[0]) == 0) return;
  forward_unicast(self,
                  smp_make_trap(&self->ports[0], RDMA_NODE_IB_SWITCH, TRAP_LINK_STATE_CHANGED));
}

static void init_switch(struct subnet_switch* self, const char* description) {
  strscpy(self->description, description, sizeof(self->description));
  self->info.linear_capacity = cpu_to_be16(FIRST_MULTICAST_LID);
  self->info.multicast_capacity = cpu_to_be16(SWITCH_MULTICAST_LIDS);
  self->pkeys[0] = cpu_to_be16(IB_DEFAULT_PKEY_FULL);
  memset(self->unicast_table, SWITCH_NO_PORT, sizeof(self->unicast_table));
  for (u8 number = 0; number <= SWITCH_MAX_PORTS; number++) {
    self->ports[number] = (struct port){
        .number = number, .receive = switch_receive, .state_changed = switch_port_changed};
    port_init(&self->ports[number]);
  }
  self->ports[0].state = IB_PORT_ACTIVE;
  self->ports[0].capabilities = IB_PORT_TRAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP;
}

static int attach_switch_cables(struct subnet_switch* self, char** names) {
  for (; *names; names++) {
    struct net_device* cable = dev_get_by_name(&init_net, *names);
    if (!cable) return -ENODEV;
    int error = port_attach(&self->ports[++self->port_count], cable);
    dev_put(cable);
    if (error) return error;
  }
  return 0;
}

static int make_switch(const char* description, char** cable_names) {
  struct subnet_switch* self = kvzalloc(sizeof(*self), GFP_KERNEL);
  if (!self) return -ENOMEM;
  init_switch(self, description);
  int error = attach_switch_cables(self, cable_names);
  if (error) {
    for (u8 number = 1; number <= self->port_count; number++) port_detach(&self->ports[number]);
    kvfree(self);
    return error;
  }
  self->guid = port_make_guid(self->ports[1].cable, RDMA_NODE_IB_SWITCH);
  engine_lock();
  for (u8 number = 1; number <= self->port_count; number++) {
    port_set_enabled(&self->ports[number], true);
  }
  engine_unlock();
  return 0;
}

static int add_switch(const char* text, const struct kernel_param* parameter) {
  int count;
  char** words = argv_split(GFP_KERNEL, text, &count);
  if (!words) return -ENOMEM;
  int error = count < 2 || count > 1 + SWITCH_MAX_PORTS ? -EINVAL : make_switch(*words, words + 1);
  argv_free(words);
  return error;
}

module_param_call(add_switch, add_switch, NULL, NULL, 0200);
