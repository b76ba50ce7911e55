// Unreliable datagrams: address handles, the GRH and multicast.

#include <arpa/inet.h>
#include <netinet/ip.h>

#include <cstring>
#include <numeric>
#include <utility>

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

/// RoCEv2 over IPv4 puts its header here, and leaves the bytes before it undefined.
constexpr std::size_t ipv4_header_offset = grh_size - sizeof(iphdr);
/// The UDP, base transport and datagram headers, and the checksum after the payload.
constexpr std::size_t transport_overhead = 8 + 12 + 8 + 4;

std::uint16_t checksum_of(const iphdr& header) {
  std::array<std::uint16_t, sizeof(header) / 2> words{};
  std::memcpy(words.data(), &header, sizeof(header));
  std::uint32_t sum = std::accumulate(words.begin(), words.end(), 0U);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

Bytes with_routing_header(const Gid& source, const ibv_global_route& route, const Bytes& payload) {
  Bytes packet(grh_size, std::byte{0xee});
  const std::size_t length = (payload.size() + 3) / 4 * 4 + transport_overhead;
  if (is_ipv4(source)) {
    iphdr header{};
    header.version = 4;
    header.ihl = 5;
    header.tos = route.traffic_class;
    header.tot_len = htons(static_cast<std::uint16_t>(length + sizeof(header)));
    header.ttl = route.hop_limit;
    header.protocol = IPPROTO_UDP;
    std::memcpy(&header.saddr, &source[12], sizeof(header.saddr));
    std::memcpy(&header.daddr, &route.dgid.raw[12], sizeof(header.daddr));
    header.check = checksum_of(header);
    std::memcpy(&packet[ipv4_header_offset], &header, sizeof(header));
  } else {
    const ibv_grh header{htonl(6U << 28 | std::uint32_t{route.traffic_class} << 20),
                         htons(static_cast<std::uint16_t>(length)),
                         IPPROTO_UDP,
                         route.hop_limit,
                         to_ibv_gid(source),
                         route.dgid};
    std::memcpy(packet.data(), &header, sizeof(header));
  }
  packet.insert(packet.end(), payload.begin(), payload.end());
  return packet;
}

void deliver(const Qp& sender, Qp& receiver, const ibv_send_wr& request, const Bytes& packet) {
  ReceiveQueue& queue = receiver.srq ? static_cast<Srq*>(receiver.srq)->queue : receiver.receives;
  if (receiver.qp_type != IBV_QPT_UD || !receiver.can_receive() || queue.posted.empty() ||
      receiver.attributes.qkey != request.wr.ud.remote_qkey ||
      packet.size() > grh_size + bytes_of(receiver.origin->device().spec.mtu)) {
    return;
  }
  const Buffer& buffer = queue.posted.front().buffer;
  if (packet.size() > buffer.size()) {
    if (state().quirks.soft_roce_errors) return;
    receiver.complete_receive(queue, receiver.recv_cq, {.status = IBV_WC_LOC_LEN_ERR});
    return receiver.enter_error();
  }
  const bool has_grh = static_cast<const Ah*>(request.wr.ud.ah)->attributes.is_global != 0;
  Bytes written = packet;
  if (!has_grh) std::fill_n(written.begin(), grh_size, std::byte{0xee});
  buffer.write(written);
  const unsigned immediate = request.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0;
  receiver.complete_receive(queue, receiver.recv_cq,
                            {.opcode = IBV_WC_RECV,
                             .byte_len = static_cast<std::uint32_t>(packet.size()),
                             .imm_data = request.imm_data,
                             .src_qp = sender.qp_num,
                             .wc_flags = (has_grh ? unsigned{IBV_WC_GRH} : 0U) | immediate,
                             .slid = sender.port().lid},
                            (request.send_flags & IBV_SEND_SOLICITED) != 0);
}

/// A group reaches the ports that have an address in the sender's subnet.
bool hears(const Qp& member, const Gid& group, const Gid& source) {
  const auto is_neighbour = [&](const std::optional<Gid>& gid) {
    return gid && in_same_subnet(*gid, source);
  };
  return std::ranges::count(member.groups, group) > 0 && member.can_receive() &&
         member.port().carries_traffic() && std::ranges::any_of(member.port().gids, is_neighbour);
}

void emit(const Qp& qp, const SendWork& work, const ibv_ah_attr& path) {
  const std::optional<Gid>& source = qp.port().gids.at(path.grh.sgid_index);
  if (!source || !qp.port().carries_traffic()) return;
  const Bytes packet = with_routing_header(*source, path.grh, work.payload);
  const Gid destination = to_gid(path.grh.dgid);
  if (!is_multicast(destination)) {
    Qp* receiver = state().queue_pair(work.request.wr.ud.remote_qpn);
    if (receiver != nullptr && receiver->can_receive() &&
        &receiver->port() == state().follow(qp, path)) {
      deliver(qp, *receiver, work.request, packet);
    }
  } else if (work.request.wr.ud.remote_qpn == multicast_qp_number) {
    for (const auto& [number, member] : state().queue_pairs) {
      if (member == &qp && qp.blocks_own_multicast) continue;
      if (hears(*member, destination, *source)) deliver(qp, *member, work.request, packet);
    }
  }
}

void transmit_datagram(Qp& qp) {
  if (qp.current_state() != IBV_QPS_RTS) return;
  const SendWork& work = qp.sends.front();
  const auto& path = *static_cast<const Ah*>(work.request.wr.ud.ah);
  if (!path.alive) state().violation("an address handle was destroyed before its send completed");
  const bool fits = work.payload.size() <= bytes_of(qp.origin->device().spec.mtu);
  if (!work.buffer.valid() || (!fits && !state().quirks.soft_roce_errors)) {
    qp.complete_send(fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR);
    return qp.enter_error();
  }
  if (fits) emit(qp, work, path.attributes);
  qp.complete_send(IBV_WC_SUCCESS);
  qp.transmitting = false;
  send_datagrams(qp);
}

}  // namespace

void send_datagrams(Qp& qp) {
  if (qp.sends.empty() || std::exchange(qp.transmitting, true)) return;
  state().after(state().delay(state().timing.wire), [&qp] { transmit_datagram(qp); });
}

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  const Call call("ibv_create_ah");
  auto& domain = *static_cast<Pd*>(pd);
  if (const int code = call.refusal(domain)) return no_object(code);
  if (!is_valid_path(domain.origin->device(), *attr)) return no_object(EINVAL);
  auto& path = state().make<Ah>("address handle", domain);
  static_cast<ibv_ah&>(path) = {pd->context, pd};
  path.attributes = *attr;
  return &path;
}

int ibv_destroy_ah(ibv_ah* ah) { return Call("ibv_destroy_ah").destroy(*static_cast<Ah*>(ah)); }

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  const Call call("ibv_init_ah_from_wc");
  if (const int code = call.refusal(Context::of(context))) return cm_result(code);
  *ah_attr = {.dlid = wc->slid, .port_num = port_num};
  if ((wc->wc_flags & IBV_WC_GRH) == 0) return 0;
  ibv_grh header{};
  iphdr ipv4{};
  std::memcpy(&header, static_cast<const void*>(grh), sizeof(header));
  std::memcpy(&ipv4, reinterpret_cast<const std::byte*>(&header) + ipv4_header_offset,
              sizeof(ipv4));
  if (ipv4.version == 4 && checksum_of(ipv4) == 0) {
    header.sgid = header.dgid = to_ibv_gid(parse_gid("0.0.0.0"));
    std::memcpy(&header.sgid.raw[12], &ipv4.saddr, sizeof(ipv4.saddr));
    std::memcpy(&header.dgid.raw[12], &ipv4.daddr, sizeof(ipv4.daddr));
  }
  const auto index = Context::of(context).device().port(port_num).index_of(to_gid(header.dgid));
  if (!index) return cm_result(EINVAL);
  ah_attr->is_global = 1;
  ah_attr->grh = {.dgid = header.sgid, .sgid_index = *index, .hop_limit = 255};
  return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port_num) {
  ibv_ah_attr path{};
  if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &path) != 0) return nullptr;
  return ibv_create_ah(pd, &path);
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t) {
  const Call call("ibv_attach_mcast");
  auto& member = *static_cast<Qp*>(qp);
  if (const int code = call.refusal(member, qp)) return code;
  const Gid group = to_gid(*gid);
  if (qp->qp_type != IBV_QPT_UD || !is_multicast(group)) return EINVAL;
  if (std::ranges::count(member.groups, group) == 0) member.groups.push_back(group);
  return 0;
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t) {
  const Call call("ibv_detach_mcast");
  auto& member = *static_cast<Qp*>(qp);
  return call.accepts(member) && std::erase(member.groups, to_gid(*gid)) > 0 ? 0 : EINVAL;
}

}  // extern "C"
}  // namespace ibrelay::model
