// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// What travels on a cable, one packet to an Ethernet frame. A packet has the fields of InfiniBand's
// headers, but in one fixed layout and in the CPU's byte order, since only this module reads it.
#pragma once

#include <linux/skbuff.h>
#include <rdma/ib_verbs.h>

enum {
  PACKET_MAX_PAYLOAD = 4096,
  PERMISSIVE_LID = 0xffff,
  FIRST_MULTICAST_LID = 0xc000,
  PSN_MASK = 0xffffff,
};

enum packet_opcode {
  // These train a link, and go no further than the other end of the cable.
  PACKET_LINK_POLL,
  PACKET_LINK_UP,
  PACKET_LINK_DOWN,

  PACKET_DATAGRAM,

  // Requests on a connection.
  PACKET_SEND,
  PACKET_WRITE,
  PACKET_READ,
  PACKET_COMPARE_SWAP,
  PACKET_FETCH_ADD,

  // Responses that carry data, and the PSN of that data.
  PACKET_READ_RESPONSE,
  PACKET_ATOMIC_RESPONSE,
  // Responses that carry the PSN that the responder expects next.
  PACKET_ACK,
  PACKET_RNR_NAK,
  PACKET_SEQUENCE_NAK,
  PACKET_FATAL_NAK,
};

struct packet {
  enum packet_opcode opcode;
  u16 dlid;
  u16 slid;
  u16 pkey;
  u8 sl;
  bool has_grh : 1;
  bool first : 1;
  bool last : 1;
  bool ack_requested : 1;
  bool solicited : 1;
  bool has_immediate : 1;
  bool invalidates : 1;
  struct ib_grh grh;
  enum ib_qp_type source_type;
  u32 dest_qpn;
  u32 source_qpn;
  u32 psn;
  union {
    u32 qkey;
    u32 xrc_srqn;
  };
  union {
    __be32 immediate;
    u32 invalidate_rkey;
    u32 read_packets;  // how many responses a read request asks for
    u32 rnr_timer;
    enum ib_wc_status fatal_status;
  };
  // What remains of a write or a read, from this packet on.
  struct ib_sge remote;
  u64 compare_add;
  u64 swap;
  u32 length;
  u8 payload[] __aligned(8);
};

static inline struct packet* packet_of(const struct sk_buff* skb) {
  return (struct packet*)skb->data;
}

static inline bool is_multicast_lid(u16 lid) {
  return lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}

// A subnet management packet needs only a trained link, and not an active port.
static inline bool packet_is_smp(const struct packet* packet) {
  return packet->opcode == PACKET_DATAGRAM && packet->dest_qpn == 0;
}

static inline u32 psn_add(u32 psn, u32 count) { return (psn + count) & PSN_MASK; }

// Returns how far `psn` is ahead of `other`, which is negative if it is behind.
static inline s32 psn_distance(u32 psn, u32 other) { return sign_extend32(psn - other, 23); }

// Returns a packet whose header is zero, but for its opcode and the length of its payload.
static inline struct sk_buff* packet_alloc(enum packet_opcode opcode, u32 length) {
  struct sk_buff* skb =
      alloc_skb(NET_SKB_PAD + sizeof(struct packet) + length, GFP_NOIO | __GFP_NOFAIL);
  skb_reserve(skb, NET_SKB_PAD);
  *(struct packet*)skb_put(skb, sizeof(struct packet) + length) =
      (struct packet){.opcode = opcode, .length = length};
  return skb;
}
