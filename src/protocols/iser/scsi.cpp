#include "protocols/iser/scsi.hpp"

#include <algorithm>

#include "protocols/iser/format.hpp"

namespace ibrelay::protocols::iser {
namespace {

/// Whether the sense data says that the command was refused, and so returned no data. After other
/// errors, such as a bad block or a short tape record, an initiator uses the data that was read
/// before the error.
bool was_refused(Bytes reply) {
  enum Key : std::uint8_t {
    not_ready = 0x2,
    illegal_request = 0x5,
    unit_attention = 0x6,
    data_protect = 0x7,
    aborted = 0xb,
  };
  // The sense data follows two bytes of length. The offset of the sense key depends on its format.
  constexpr U8 format{2};
  constexpr U8 descriptor_key{3};
  constexpr U8 fixed_key{4};
  const Bytes sense = data_of(reply);
  if (!fixed_key.within(sense)) return true;
  const bool has_descriptors = (format.get(sense) & 0x7e) == 0x72;
  const int key = (has_descriptors ? descriptor_key : fixed_key).get(sense) & 0x0f;
  return key == not_ready || key == illegal_request || key == unit_attention ||
         key == data_protect || key == aborted;
}

}  // namespace

const char* read_buffer(Bytes command, Region& region) {
  const std::uint8_t keys = header::flags.get(command);
  const std::uint8_t flags = pdu::flags.get(command);
  const std::uint32_t length = request::transfer_length.get(command);
  region = {};
  if ((flags & request::writes) != 0) {
    if ((flags & request::reads) != 0) return "a SCSI command moves data both ways";
    const std::uint32_t carried = pdu::data_length.get(command);
    if (carried > length) return "a SCSI command carries more data than it writes";
    if (carried == length) return nullptr;
    if ((flags & pdu::final) == 0) return "a SCSI write announces Data-Out, despite InitialR2T=Yes";
    if ((keys & header::has_write_key) == 0) return "a SCSI write names no memory";
    // In Linux, the address is that of the first byte after the immediate data.
    region = {header::write_address.get(command), header::write_key.get(command), length - carried,
              /*pull=*/true};
  } else if ((flags & request::reads) != 0 && length != 0) {
    if ((keys & header::has_read_key) == 0) return "a SCSI read names no memory";
    region = {header::read_address.get(command), header::read_key.get(command), length};
  }
  return nullptr;
}

Operation operation_of(Bytes command) {
  // READ, WRITE and SYNCHRONIZE CACHE each have several opcodes, for CDBs of different lengths.
  switch (request::scsi_opcode.get(command)) {
    case 0x08:
    case 0x28:
    case 0x88:
    case 0xa8: return Operation::read;
    case 0x0a:
    case 0x2a:
    case 0x8a:
    case 0xaa: return Operation::write;
    case 0x35:
    case 0x91: return Operation::flush;
    default: return Operation::other;
  }
}

bool succeeded(Bytes reply) {
  const std::uint8_t status = response::scsi_status.get(reply);
  return response::outcome.get(reply) == 0 &&
         (status == response::good || status == response::condition_met);
}

std::uint32_t bytes_returned(Bytes reply, std::uint32_t offered) {
  // Linux's target reports no residual for a command that it refuses. Nothing may be pushed then,
  // because the staged copy still holds an earlier command's data, which may be another user's.
  if (!succeeded(reply) &&
      (response::outcome.get(reply) != 0 ||
       response::scsi_status.get(reply) != response::check_condition || was_refused(reply))) {
    return 0;
  }
  const bool is_short = (pdu::flags.get(reply) & response::underflow) != 0;
  return offered - (is_short ? std::min(response::residual.get(reply), offered) : 0);
}

}  // namespace ibrelay::protocols::iser
