// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
#include "port.h"

#include <linux/etherdevice.h>
#include <linux/rtnetlink.h>

enum {
  LINK_POLL_INTERVAL = HZ / 5,
  ARRIVALS_PER_RUN = 64,
  // The encodings of PortInfo.
  WIDTHS_1X_AND_4X = 3,
  SPEEDS_UP_TO_QDR = 7,
  ONE_VIRTUAL_LANE = 1,
  RESPONSE_TIME_1_S = 18,
};

static struct sk_buff* add_ethernet_header(struct port* port, struct sk_buff* skb) {
  skb->dev = port->cable;
  skb->protocol = htons(ETH_P_802_EX1);
  skb_reset_network_header(skb);
  dev_hard_header(skb, port->cable, ETH_P_802_EX1, port->cable->broadcast, NULL, skb->len);
  return skb;
}

// Link packets pass the queueing discipline by, so that netem damages traffic but not the link.
static void send_link_packet(struct port* port, enum packet_opcode opcode) {
  if (dev_direct_xmit(add_ethernet_header(port, packet_alloc(opcode, 0)), 0) != NETDEV_TX_OK) {
    dev_queue_xmit(add_ethernet_header(port, packet_alloc(opcode, 0)));
  }
}

static void set_port_state(struct port* port, enum ib_port_state state) {
  enum ib_port_state old_state = port->state;
  if (state == old_state) return;
  port->state = state;
  port->state_changed(port, old_state);
  if (state == IB_PORT_DOWN) engine_schedule(&port->work);
}

static void take_link_down(struct port* port) {
  send_link_packet(port, PACKET_LINK_DOWN);
  set_port_state(port, IB_PORT_DOWN);
}

void port_set_enabled(struct port* port, bool enabled) {
  port->enabled = enabled;
  if (enabled) {
    engine_schedule(&port->work);
  } else {
    take_link_down(port);
  }
}

static void receive_link_packet(struct port* port, enum packet_opcode opcode) {
  if (!port->enabled) return;
  if (opcode == PACKET_LINK_POLL) send_link_packet(port, PACKET_LINK_UP);
  if (opcode == PACKET_LINK_DOWN) {
    set_port_state(port, IB_PORT_DOWN);
  } else if (port->state == IB_PORT_DOWN) {
    set_port_state(port, IB_PORT_INIT);
  }
}

static void receive_from_cable(struct port* port, struct sk_buff* skb) {
  if (skb_linearize(skb) || skb->len < sizeof(struct packet)) return kfree_skb(skb);
  const struct packet* packet = packet_of(skb);
  if (packet->opcode <= PACKET_LINK_DOWN) {
    receive_link_packet(port, packet->opcode);
  } else if (packet_is_smp(packet) || port->state >= IB_PORT_ARMED) {
    return port->receive(port, skb);
  }
  consume_skb(skb);
}

static void run_port(struct engine_work* work) {
  struct port* port = container_of(work, struct port, work);
  struct sk_buff* skb;
  for (int count = 0; count < ARRIVALS_PER_RUN && (skb = skb_dequeue(&port->arrivals)); count++) {
    receive_from_cable(port, skb);
  }
  if (!skb_queue_empty_lockless(&port->arrivals)) engine_schedule(work);
  if (port->enabled && port->state == IB_PORT_DOWN && !timer_pending(&work->timer)) {
    send_link_packet(port, PACKET_LINK_POLL);
    engine_schedule_at(work, jiffies + LINK_POLL_INTERVAL);
  }
}

static void queue_arrival(struct port* port, struct sk_buff* skb) {
  skb_queue_tail(&port->arrivals, skb);
  engine_schedule(&port->work);
}

static rx_handler_result_t handle_frame(struct sk_buff** frame) {
  if ((*frame)->protocol != htons(ETH_P_802_EX1)) return RX_HANDLER_PASS;
  // A packet capture on the cable shares the frame.
  struct sk_buff* skb = skb_share_check(*frame, GFP_ATOMIC);
  if (skb) queue_arrival(rcu_dereference(skb->dev->rx_handler_data), skb);
  return RX_HANDLER_CONSUMED;
}

static bool may_transmit(const struct port* port, const struct sk_buff* skb) {
  const struct packet* packet = packet_of(skb);
  if (packet_is_smp(packet)) return port->state >= IB_PORT_INIT;
  return port->state == IB_PORT_ACTIVE && packet->length <= ib_mtu_enum_to_int(port_mtu(port));
}

void port_transmit(struct port* port, struct sk_buff* skb) {
  if (!may_transmit(port, skb) || skb_cow_head(skb, ETH_HLEN)) return kfree_skb(skb);
  dev_queue_xmit(add_ethernet_header(port, skb));
}

void port_loop_back(struct port* port, struct sk_buff* skb) { queue_arrival(port, skb); }

void port_init(struct port* port) {
  port->state = IB_PORT_DOWN;
  port->max_mtu = IB_MTU_4096;
  port->info.gid_prefix = cpu_to_be64(0xfe80ULL << 48);
  // OpenSM restarts a link on which it has to change either of these.
  port->info.neighbormtu_mastersmsl = IB_MTU_4096 << 4;
  port->info.operationalvl_pei_peo_fpi_fpo = ONE_VIRTUAL_LANE << 4;
  skb_queue_head_init(&port->arrivals);
  engine_work_init(&port->work, run_port);
}

int port_attach(struct port* port, struct net_device* cable) {
  if (cable->type != ARPHRD_ETHER || cable->mtu < sizeof(struct packet) + PACKET_MAX_PAYLOAD) {
    return -EINVAL;
  }
  rtnl_lock();
  int error = netdev_rx_handler_register(cable, handle_frame, port);
  rtnl_unlock();
  if (error) return error;
  dev_hold(cable);
  port->cable = cable;
  return 0;
}

void port_detach(struct port* port) {
  if (!port->cable) return;
  rtnl_lock();
  netdev_rx_handler_unregister(port->cable);
  rtnl_unlock();
  engine_lock();
  send_link_packet(port, PACKET_LINK_DOWN);
  engine_cancel(&port->work);
  engine_unlock();
  skb_queue_purge(&port->arrivals);
  dev_put(port->cable);
}

__be64 port_make_guid(const struct net_device* cable, u8 variant) {
  u64 mac = ether_addr_to_u64(cable->dev_addr);
  return cpu_to_be64((mac >> 24) << 40 | (u64)variant << 32 | (mac & 0xffffff));
}

u8 port_physical_state(const struct port* port) {
  if (port->state != IB_PORT_DOWN) return IB_PORT_PHYS_STATE_LINK_UP;
  return IB_PORT_PHYS_STATE_POLLING;
}

void port_get_info(const struct port* port, u8 arrival_port, struct ib_port_info* info) {
  *info = port->info;
  info->cap_mask = cpu_to_be32(port->capabilities);
  info->local_port_num = arrival_port;
  info->link_width_enabled = WIDTHS_1X_AND_4X;
  info->link_width_supported = WIDTHS_1X_AND_4X;
  info->link_width_active = IB_WIDTH_4X;
  info->linkspeed_portstate = SPEEDS_UP_TO_QDR << 4 | port->state;
  info->portphysstate_linkdown = port_physical_state(port) << 4 | IB_PORT_PHYS_STATE_POLLING;
  info->linkspeedactive_enabled = IB_SPEED_QDR << 4 | SPEEDS_UP_TO_QDR;
  info->vlcap_inittype = ONE_VIRTUAL_LANE << 4;
  info->inittypereply_mtucap = port->max_mtu;
  info->clientrereg_resv_subnetto &= ~PORT_INFO_CLIENT_REREGISTER;
  info->resv_resptimevalue = RESPONSE_TIME_1_S;
  info->guid_cap = 1;
}

bool port_set_info(struct port* port, const struct ib_port_info* info) {
  enum ib_port_state wanted = info->linkspeed_portstate & 0xf;
  port->info = *info;
  if (wanted == IB_PORT_NOP || wanted == port->state) return true;
  if (wanted == IB_PORT_DOWN && port->cable) {
    take_link_down(port);
    return true;
  }
  if (wanted != port->state + 1 || wanted < IB_PORT_ARMED || wanted > IB_PORT_ACTIVE) return false;
  set_port_state(port, wanted);
  return true;
}
