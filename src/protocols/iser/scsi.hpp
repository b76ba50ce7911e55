#pragma once

#include "protocols/adapter.hpp"

// Reads from a SCSI command and its response which data is transferred.
namespace ibrelay::protocols::iser {

/// Sets `region` to the buffer that a command names, or to an empty region if it names none.
/// Returns a fault or null.
const char* read_buffer(Bytes command, Region& region);
Operation operation_of(Bytes command);

bool succeeded(Bytes reply);
/// Returns how many of the `offered` bytes the target wrote.
std::uint32_t bytes_returned(Bytes reply, std::uint32_t offered);

}  // namespace ibrelay::protocols::iser
