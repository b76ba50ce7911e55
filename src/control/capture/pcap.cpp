#include "control/capture/pcap.hpp"

#include <byteswap.h>
#include <endian.h>
#include <rdma/rdma_cma.h>

#include "rdma/grh.hpp"

namespace ibrelay::control {
namespace {

constexpr std::size_t icrc_size = 4;
constexpr std::size_t vcrc_size = 2;

/// Readers take either byte order for the file's own headers, so everything is big-endian.
void put(PcapBytes& out, std::uint64_t value, unsigned width) {
  while (width-- != 0) out.push_back(static_cast<std::uint8_t>(value >> (8 * width)));
}

void append(PcapBytes& out, std::span<const std::uint8_t> bytes) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

/// Builds the part of a packet from the BTH to the ICRC.
PcapBytes transport_part(const ibv_wc& completion, std::span<const std::uint8_t> payload) {
  constexpr unsigned send_only = 0x64;
  constexpr unsigned send_only_with_immediate = 0x65;
  const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  const std::size_t padding = -payload.size() % 4;
  PcapBytes out;
  put(out, has_immediate ? send_only_with_immediate : send_only, 1);
  put(out, padding << 4, 1);
  put(out, 0xffff, 2);  // The default partition.
  put(out, completion.qp_num, 4);
  put(out, 0, 4);  // The sequence number is not reported.
  put(out, RDMA_UDP_QKEY, 4);
  put(out, completion.src_qp, 4);
  if (has_immediate) put(out, be32toh(completion.imm_data), 4);
  append(out, payload);
  out.resize(out.size() + padding + icrc_size);
  return out;
}

/// Writes a GRH. RoCE v2's IPv4 header is converted to one, since a decoder expects a GRH here.
void put_grh(PcapBytes& out, ibrelay::Grh grh, std::size_t transport_length) {
  constexpr unsigned next_is_transport = 0x1b;
  const bool ipv4 = ibrelay::holds_ipv4(grh);
  if (ipv4) {
    put(out, 6U << 28 | unsigned{grh[21]} << 20, 4);
  } else {
    append(out, grh.first<4>());
  }
  put(out, transport_length, 2);
  put(out, next_is_transport, 1);
  put(out, grh[ipv4 ? 28 : 7], 1);  // The hop limit.
  append(out, ibrelay::source_of(grh));
  append(out, ibrelay::destination_of(grh));
}

/// Writes a record's two headers: pcap's, then ERF's.
void put_record_headers(PcapBytes& out, std::chrono::system_clock::time_point time,
                        std::size_t packet_length) {
  constexpr std::size_t erf_header_size = 16;
  constexpr unsigned erf_infiniband = 21;
  constexpr unsigned erf_varying_length = 4;
  constexpr std::uint64_t million = 1'000'000;
  const auto micros =
      static_cast<std::uint64_t>(time.time_since_epoch() / std::chrono::microseconds(1));
  put(out, micros / million, 4);
  put(out, micros % million, 4);
  put(out, erf_header_size + packet_length, 4);
  put(out, erf_header_size + packet_length, 4);

  // Seconds in fixed point, and the one field that is little-endian.
  put(out, bswap_64((micros / million) << 32 | ((micros % million) << 32) / million), 8);
  put(out, erf_infiniband, 1);
  put(out, erf_varying_length, 1);
  put(out, erf_header_size + packet_length, 2);
  put(out, 0, 2);  // Packets lost.
  put(out, packet_length, 2);
}

}  // namespace

PcapBytes pcap_file_header() {
  // Wireshark reads InfiniBand only inside ERF records, not as link type 247.
  constexpr unsigned linktype_erf = 197;
  PcapBytes out;
  put(out, 0xa1b2c3d4, 4);
  put(out, 0x00020004, 4);  // Version 2.4.
  put(out, 0, 8);
  put(out, 65535, 4);  // The longest record.
  put(out, linktype_erf, 4);
  return out;
}

PcapBytes pcap_record(const worker::Captured& datagram,
                      std::chrono::system_clock::time_point time) {
  const ibv_wc& completion = datagram.completion;
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(datagram.bytes.data()),
                        datagram.bytes.size());
  const PcapBytes transport = transport_part(completion, bytes.subspan(ibrelay::grh_size));
  const bool has_grh = (completion.wc_flags & IBV_WC_GRH) != 0;
  constexpr std::size_t local_header_size = 8;
  const std::size_t length =
      local_header_size + (has_grh ? ibrelay::grh_size : 0) + transport.size();

  PcapBytes out;
  put_record_headers(out, time, length + vcrc_size);
  put(out, (completion.sl & 0xfU) << 4 | (has_grh ? 3U : 2U), 2);
  put(out, 0, 2);  // Our own LID is not reported.
  put(out, length / 4, 2);
  put(out, completion.slid, 2);
  if (has_grh) put_grh(out, bytes.first<ibrelay::grh_size>(), transport.size());
  append(out, transport);
  put(out, 0, vcrc_size);
  return out;
}

}  // namespace ibrelay::control
