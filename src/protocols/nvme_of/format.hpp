#pragma once

#include <cstring>
#include <string_view>

#include "protocols/adapter.hpp"
#include "protocols/wire.hpp"

// The layouts of NVMe over RDMA, as in Linux's include/linux/nvme.h and nvme-rdma.h.
namespace ibrelay::protocols::nvme_of {

using U8 = LittleEndian<std::uint8_t>;
using U16 = LittleEndian<std::uint16_t>;
using U32 = LittleEndian<std::uint32_t>;
using U64 = LittleEndian<std::uint64_t>;

/// A text field at a fixed offset. The text ends at a zero byte, or at the end of the field.
struct Text {
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::string_view get(Bytes bytes) const {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()) + offset, size);
    return text.substr(0, text.find('\0'));
  }
  /// Reads a field that may be padded with spaces. Do not use it for an NQN, whose spaces are part
  /// of the name.
  [[nodiscard]] std::string_view first_word(Bytes bytes) const {
    return get(bytes).substr(0, get(bytes).find(' '));
  }
  void set(Bytes bytes, std::string_view text) const {
    std::memset(bytes.data() + offset, 0, size);
    text.copy(reinterpret_cast<char*>(bytes.data()) + offset, size);
  }
};

/// The private data of a connect request. That of an accept or a reject starts with `format` too.
namespace cm_data {
inline constexpr U16 format{0};
inline constexpr U16 queue{2};
inline constexpr U16 accepted_depth{2};
inline constexpr U16 receive_depth{4};
inline constexpr U16 send_depth_less_one{6};
inline constexpr U16 controller{8};
inline constexpr std::size_t reserved_offset = 10;
inline constexpr std::size_t size = 32;
}  // namespace cm_data

enum class Rejection : std::uint8_t { length = 1, format, queue, depth, no_resources = 6 };

namespace command {
inline constexpr U8 opcode{0};
inline constexpr U8 flags{1};
inline constexpr U16 id{2};
inline constexpr U8 fabrics_type{4};
inline constexpr U64 address{24};
inline constexpr U32 inline_length{32};
inline constexpr LittleEndian<std::uint32_t, 3> length{32};
inline constexpr U32 key{35};
inline constexpr U8 descriptor_type{39};
/// The log page id, feature id or Identify CNS value, depending on the opcode.
inline constexpr U8 subject{40};
inline constexpr U8 subject_options{41};
inline constexpr U32 log_words_less_one{42};
inline constexpr U32 property{44};
inline constexpr U16 queues_less_one{44};
inline constexpr U64 log_offset{48};
inline constexpr U8 log_offset_type{58};
inline constexpr std::uint32_t size = 64;

enum IoOpcode : std::uint8_t { flush = 0x00, write = 0x01, read = 0x02 };
enum Opcode : std::uint8_t {
  get_log = 0x02,
  identify = 0x06,
  set_features = 0x09,
  get_features = 0x0a,
  await_event = 0x0c,
  keep_alive = 0x18,
  fabrics = 0x7f,
};
enum FabricsType : std::uint8_t { connect = 0x01, get_property = 0x04 };
enum Subject : std::uint8_t { controller = 0x01, queue_counts = 0x07, discovery_log = 0x70 };
enum Descriptor : std::uint8_t { inline_data = 0x01, keyed = 0x40, keyed_invalidate = 0x4f };
/// The low two bits of an opcode or fabrics type.
enum Transfer : std::uint8_t { to_target = 1, both_ways = 3 };
/// The low two bits of the flags.
enum Fused : std::uint8_t { first_of_pair = 1, second_of_pair = 2 };
}  // namespace command

namespace completion {
inline constexpr U16 controller{0};
inline constexpr U16 submission_queues_less_one{0};
inline constexpr U16 completion_queues_less_one{2};
inline constexpr U16 depth_less_one{0};
inline constexpr U8 page_sizes{6};
inline constexpr U16 queue{10};
inline constexpr U16 id{12};
inline constexpr U16 status{14};
inline constexpr std::uint32_t size = 16;

inline constexpr std::uint16_t failure_bits = 0x0ffe;
inline constexpr std::uint16_t do_not_retry = 0x8000;
/// The statuses of a failed Connect, shifted past the phase bit.
enum Status : std::uint16_t { busy = 0x181 << 1, invalid_host = 0x184 << 1 };
}  // namespace completion

namespace connect_data {
inline constexpr U16 controller{16};
inline constexpr Text subsystem{256, 256};
inline constexpr Text host{512, 256};
inline constexpr std::size_t size = 1024;

inline constexpr std::string_view discovery_subsystem = "nqn.2014-08.org.nvmexpress.discovery";
}  // namespace connect_data

namespace identity {
/// MDTS: the largest transfer is two to this power, in pages. Zero means no limit.
inline constexpr U8 max_transfer{77};
inline constexpr U8 controller_type{111};
inline constexpr U16 max_commands{514};
/// IOCCSZ: the size of a command capsule, in units of 16 bytes.
inline constexpr U32 capsule_size{1792};
inline constexpr U8 max_descriptors{1803};
inline constexpr std::size_t size = 4096;

enum ControllerType : std::uint8_t { discovery = 2, administrative = 3 };
}  // namespace identity

/// The discovery log is a header and then entries, all of one size.
namespace log_header {
inline constexpr U64 generation{0};
inline constexpr U64 entries{8};
}  // namespace log_header

namespace entry {
inline constexpr U8 transport{0};
inline constexpr U8 family{1};
inline constexpr U8 kind{2};
inline constexpr U16 controller{6};
inline constexpr U16 admin_depth{8};
inline constexpr Text port{32, 32};
inline constexpr Text subsystem{256, 256};
inline constexpr Text host{512, 256};
inline constexpr U8 qp_type{768};
inline constexpr U8 provider{769};
inline constexpr U8 connection_manager{770};
inline constexpr std::uint32_t size = 1024;

inline constexpr std::uint8_t rdma = 1;
inline constexpr std::uint8_t storage_subsystem = 2;
inline constexpr std::uint16_t any_controller = 0xffff;
inline constexpr std::uint8_t reliable_connected = 1;
inline constexpr std::uint8_t any_provider = 1;
inline constexpr std::uint8_t rdma_cm = 1;
enum Family : std::uint8_t { ipv4 = 1, ipv6 = 2 };
}  // namespace entry

inline constexpr std::uint16_t default_port = 4420;
inline constexpr std::uint32_t capsule_size = command::size + 4096;
inline constexpr std::uint32_t admin_depth = 32;

inline bool succeeded(Bytes reply) {
  return (completion::status.get(reply) & completion::failure_bits) == 0;
}

}  // namespace ibrelay::protocols::nvme_of
