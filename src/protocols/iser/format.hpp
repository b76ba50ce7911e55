#pragma once

#include "protocols/adapter.hpp"
#include "protocols/wire.hpp"

// Each message is an iSER header and then an iSCSI PDU. The layouts are those of Linux's
// include/scsi/iser.h and iscsi_proto.h, and every offset counts from the start of the message.
namespace ibrelay::protocols::iser {

using U8 = BigEndian<std::uint8_t>;
using U32 = BigEndian<std::uint32_t>;
using U64 = BigEndian<std::uint64_t>;

inline constexpr std::uint16_t default_port = 3260;

/// The private data of a connect request or an accept.
namespace cm_data {
inline constexpr U8 flags{0};
inline constexpr std::size_t size = 4;

enum Flag : std::uint8_t { no_invalidation = 0x40, virtual_addresses = 0x80 };
}  // namespace cm_data

namespace header {
inline constexpr U8 flags{0};
inline constexpr U32 write_key{4};
inline constexpr U64 write_address{8};
inline constexpr U32 read_key{16};
inline constexpr U64 read_address{20};
inline constexpr std::uint32_t size = 28;

/// The high four bits of the flags.
enum Type : std::uint8_t { control = 0x10, hello = 0x20, hello_reply = 0x30 };
enum Flag : std::uint8_t { has_read_key = 0x04, has_write_key = 0x08 };
}  // namespace header

namespace pdu {
inline constexpr U8 opcode{header::size};
inline constexpr U8 flags{header::size + 1};
inline constexpr U8 extra_header_words{header::size + 4};
inline constexpr BigEndian<std::uint32_t, 3> data_length{header::size + 5};
inline constexpr U64 lun{header::size + 8};
inline constexpr U32 tag{header::size + 16};
inline constexpr std::uint32_t size = header::size + 48;

inline constexpr std::uint32_t no_tag = 0xffffffff;
/// The longest data segment of a PDU. It is iSCSI's default, and the most that Linux can receive.
inline constexpr std::uint32_t max_data = 8192;
inline constexpr std::uint32_t max_size = size + 255 * 4 + max_data;

enum Opcode : std::uint8_t {
  nop = 0x00,
  command = 0x01,
  task_management = 0x02,
  login = 0x03,
  text = 0x04,
  data_out = 0x05,
  logout = 0x06,
  /// A response's opcode is its request's opcode with this bit set.
  response_bit = 0x20,
  async_message = 0x32,
  reject = 0x3f,
};
/// A bit in the opcode's byte, set if the request does not count against the command window.
inline constexpr std::uint8_t immediate_bit = 0x40;
enum Flag : std::uint8_t { final = 0x80, text_continues = 0x40 };
}  // namespace pdu

namespace request {
inline constexpr U32 transfer_length{header::size + 20};
inline constexpr U32 referenced_tag{header::size + 20};
inline constexpr U32 cmd_sn{header::size + 24};
inline constexpr U8 scsi_opcode{header::size + 32};

enum Flag : std::uint8_t { writes = 0x20, reads = 0x40 };
/// The low seven bits of a task management request's flags.
enum Function : std::uint8_t {
  abort_task = 1,
  abort_task_set = 2,
  clear_task_set = 4,
  reset_unit = 5,
  warm_reset = 6,
  cold_reset = 7,
};
}  // namespace request

namespace response {
/// Zero if the target carried out the command or function.
inline constexpr U8 outcome{header::size + 2};
inline constexpr U8 scsi_status{header::size + 3};
inline constexpr U32 max_cmd_sn{header::size + 32};
inline constexpr U8 login_status{header::size + 36};
inline constexpr U32 residual{header::size + 44};

enum Flag : std::uint8_t { underflow = 0x02 };
enum ScsiStatus : std::uint8_t { good = 0x00, check_condition = 0x02, condition_met = 0x04 };
enum LoginStatus : std::uint8_t { accepted = 0, redirected = 1, target_error = 3 };
}  // namespace response

// These functions need a message of at least pdu::size bytes.

inline std::uint8_t opcode_of(Bytes message) { return pdu::opcode.get(message) & 0x3f; }

inline std::size_t data_offset(Bytes message) {
  return pdu::size + std::size_t{4} * pdu::extra_header_words.get(message);
}

/// Returns the PDU's data segment. The caller must have checked that it lies within the message.
inline Bytes data_of(Bytes message) {
  return message.subspan(data_offset(message), pdu::data_length.get(message));
}

}  // namespace ibrelay::protocols::iser
