// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Addresses an adapter's packets, and takes those that arrive to their QPs.
#include <rdma/ib_pack.h>

#include "adapter.h"
#include "queues.h"

enum { PKEY_FULL_MEMBER = 0x8000, GRH_VERSION = 6, GRH_NEXT_HEADER_IBA = 0x1b };

bool adapter_pkey_matches(const struct adapter* adapter, u16 index, u16 pkey) {
  u16 own = be16_to_cpu(adapter->pkeys[index]);
  u16 partition = own & ~PKEY_FULL_MEMBER;
  // Two limited members of a partition cannot talk to each other.
  return partition != 0 && partition == (pkey & ~PKEY_FULL_MEMBER) &&
         ((own | pkey) & PKEY_FULL_MEMBER);
}

void adapter_address_packet(const struct adapter* adapter, struct packet* packet,
                            const struct rdma_ah_attr* path, u16 pkey_index) {
  const struct port* port = &adapter->port;
  packet->dlid = rdma_ah_get_dlid(path);
  packet->slid = packet->dlid == PERMISSIVE_LID
                     ? PERMISSIVE_LID
                     : port_lid(port) | port_path_bits(port, rdma_ah_get_path_bits(path));
  packet->sl = path->sl;
  packet->pkey = be16_to_cpu(adapter->pkeys[pkey_index]);
  packet->has_grh = path->ah_flags & IB_AH_GRH;
  if (!packet->has_grh) return;
  const struct ib_global_route* route = &path->grh;
  packet->grh = (struct ib_grh){
      .version_tclass_flow = cpu_to_be32(GRH_VERSION << 28 | route->traffic_class << 20 |
                                         (route->flow_label & IB_GRH_FLOWLABEL_MASK)),
      .paylen = cpu_to_be16(IB_BTH_BYTES + IB_DETH_BYTES + ALIGN(packet->length, 4) + 4),
      .next_hdr = GRH_NEXT_HEADER_IBA,
      .hop_limit = route->hop_limit,
      .sgid = adapter_gid(adapter),
      .dgid = route->dgid,
  };
}

static void count_packet(struct traffic_counter* counter, const struct packet* packet) {
  counter->packets++;
  counter->bytes += IB_LRH_BYTES + IB_BTH_BYTES + packet->length;
}

void adapter_transmit(struct adapter* adapter, struct sk_buff* skb) {
  struct port* port = &adapter->port;
  const struct packet* packet = packet_of(skb);
  if (faults_drop_packet(adapter, packet)) return kfree_skb(skb);
  count_packet(&adapter->sent, packet);
  if (port_has_lid(port, packet->dlid)) return port_loop_back(port, skb);
  // A switch never sends a multicast packet back through the port by which it came.
  if (is_multicast_lid(packet->dlid)) port_loop_back(port, skb_copy(skb, GFP_NOIO | __GFP_NOFAIL));
  port_transmit(port, skb);
}

static bool is_addressed_to(const struct adapter* adapter, const struct packet* packet) {
  if (packet->dlid == PERMISSIVE_LID) return packet_is_smp(packet);
  if (!port_has_lid(&adapter->port, packet->dlid)) return false;
  return !packet->has_grh || packet->grh.dgid.global.interface_id == adapter->ib.node_guid;
}

static bool is_from_peer(const struct qp* qp, const struct packet* packet) {
  enum ib_qp_type peer_type = qp->ib.qp_type;
  if (qp->ib.qp_type == IB_QPT_XRC_INI) peer_type = IB_QPT_XRC_TGT;
  if (qp->ib.qp_type == IB_QPT_XRC_TGT) peer_type = IB_QPT_XRC_INI;
  // A connected packet does not name its sender's QP, so only the LID tells strangers apart.
  return packet->source_type == peer_type && packet->slid == rdma_ah_get_dlid(&qp->attr.ah_attr) &&
         adapter_pkey_matches(adapter_of(qp), qp->attr.pkey_index, packet->pkey);
}

static void receive_unicast(struct adapter* adapter, const struct packet* packet) {
  struct qp* qp = xa_load(&adapter->qps, packet->dest_qpn);
  if (!qp || !qp_can_receive(qp)) return;
  if (packet->opcode == PACKET_DATAGRAM) return datagram_receive(qp, packet);
  if (!is_from_peer(qp, packet)) return;
  if (packet->opcode < PACKET_READ_RESPONSE) {
    responder_receive(qp, packet);
  } else {
    requester_receive(qp, packet);
  }
}

void adapter_receive(struct port* port, struct sk_buff* skb) {
  struct adapter* adapter = container_of(port, struct adapter, port);
  const struct packet* packet = packet_of(skb);
  count_packet(&adapter->received, packet);
  if (is_multicast_lid(packet->dlid)) {
    datagram_receive_multicast(adapter, packet);
  } else if (is_addressed_to(adapter, packet)) {
    receive_unicast(adapter, packet);
  }
  consume_skb(skb);
}
