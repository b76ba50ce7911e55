#pragma once

#include "protocols/adapter.hpp"

// What a SCSI command and its response say of the data that moves between them.
namespace ibrelay::protocols::iser {

/// Lists the memory that a command names, which is empty if there is none. Returns a fault or null.
const char* read_buffer(Bytes command, Region& region);
Operation operation_of(Bytes command);

bool succeeded(Bytes reply);
/// How much the target wrote of the `offered` bytes.
std::uint32_t bytes_returned(Bytes reply, std::uint32_t offered);

}  // namespace ibrelay::protocols::iser
