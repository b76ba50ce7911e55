#include "ibrelay/memory.hpp"

#include <endian.h>

#include <bit>
#include <cstring>
#include <limits>
#include <string>

namespace ibrelay {
namespace {

struct [[gnu::packed]] EncodedFields {
  std::uint64_t address;
  std::uint64_t size;
  std::uint32_t key;
};

}  // namespace

void detail::throw_out_of_bounds(std::uint64_t offset, std::uint64_t count, std::uint64_t size) {
  throw Error("subspan", ERANGE,
              std::to_string(count) + " bytes at offset " + std::to_string(offset) +
                  " do not fit in memory of " + std::to_string(size) + " bytes");
}

RemoteMemory::RemoteMemory(RegisteredSpan memory) noexcept
    : address_(reinterpret_cast<std::uintptr_t>(memory.data())),
      size_(memory.size()),
      key_(memory.remote_key()) {}

RemoteMemory::RemoteMemory(std::uint64_t address, std::uint64_t size, std::uint32_t key)
    : address_(address), size_(size), key_(key) {
  if (size > std::numeric_limits<std::uint64_t>::max() - address) {
    throw Error("RemoteMemory", ERANGE,
                "the range wraps around; check that the peer sent a handle");
  }
}

RemoteMemory::Encoded RemoteMemory::encode() const noexcept {
  return std::bit_cast<Encoded>(EncodedFields{htobe64(address_), htobe64(size_), htobe32(key_)});
}

RemoteMemory RemoteMemory::decode(std::span<const std::byte> bytes) {
  EncodedFields fields{};
  if (bytes.size() < sizeof(fields)) {
    throw Error("RemoteMemory::decode", EBADMSG,
                "a handle takes 20 bytes, but " + std::to_string(bytes.size()) +
                    " came; check that the peer sent one");
  }
  std::memcpy(&fields, bytes.data(), sizeof(fields));
  return {be64toh(fields.address), be64toh(fields.size), be32toh(fields.key)};
}

RemoteMemory RemoteMemory::word(std::uint64_t offset) const {
  const RemoteMemory part = subspan(offset, sizeof(std::uint64_t));
  if (part.address_ % sizeof(std::uint64_t) != 0) {
    throw Error("RemoteMemory::word", EINVAL, "align an atomic word to 8 bytes");
  }
  return part;
}

}  // namespace ibrelay
