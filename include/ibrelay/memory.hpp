#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ibrelay/verbs.hpp"

// Views of local and remote registered memory. They own nothing, and can only be narrowed.
namespace ibrelay {

namespace detail {

[[noreturn]] void throw_out_of_bounds(std::uint64_t offset, std::uint64_t count,
                                      std::uint64_t size);

inline void check_bounds(std::uint64_t offset, std::uint64_t count, std::uint64_t size) {
  if (offset > size || count > size - offset) throw_out_of_bounds(offset, count, size);
}

}  // namespace detail

/// Bytes inside a memory region, with its keys. It converts to std::span.
class RegisteredSpan {
 public:
  RegisteredSpan() = default;
  /// The whole region, which must outlive the span.
  explicit RegisteredSpan(const ibv_mr& region) noexcept
      : data_(static_cast<std::byte*>(region.addr)),
        size_(region.length),
        local_key_(region.lkey),
        remote_key_(region.rkey) {}
  explicit RegisteredSpan(const MemoryRegion& region) noexcept : RegisteredSpan(*region.get()) {}
  explicit RegisteredSpan(const MemoryRegion&&) = delete;

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::byte* begin() const noexcept { return data_; }
  [[nodiscard]] std::byte* end() const noexcept { return data_ + size_; }
  [[nodiscard]] std::uint32_t local_key() const noexcept { return local_key_; }
  [[nodiscard]] std::uint32_t remote_key() const noexcept { return remote_key_; }

  /// Throws Error with ERANGE if the part does not lie within this span.
  [[nodiscard]] RegisteredSpan subspan(std::size_t offset, std::size_t count) const {
    detail::check_bounds(offset, count, size_);
    RegisteredSpan part = *this;
    part.data_ += offset;
    part.size_ = count;
    return part;
  }
  [[nodiscard]] RegisteredSpan first(std::size_t count) const { return subspan(0, count); }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::uint32_t local_key_ = 0;
  std::uint32_t remote_key_ = 0;
};

/// A handle to memory that a peer may read, write or change atomically.
class RemoteMemory {
 public:
  /// Address, size and key, each in network byte order.
  using Encoded = std::array<std::byte, 20>;

  RemoteMemory() = default;
  /// A handle for the owner of `memory` to send to a peer. Its rkey gives access to the whole
  /// region, even if the handle names only a part.
  explicit RemoteMemory(RegisteredSpan memory) noexcept;
  /// Throws Error with ERANGE if the range runs past the end of the address space.
  RemoteMemory(std::uint64_t address, std::uint64_t size, std::uint32_t key);

  [[nodiscard]] Encoded encode() const noexcept;
  /// Ignores what follows the handle, such as the padding of private data.
  static RemoteMemory decode(std::span<const std::byte> bytes);

  [[nodiscard]] std::uint64_t address() const noexcept { return address_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }

  /// Throws Error with ERANGE if the part does not lie within this handle.
  [[nodiscard]] RemoteMemory subspan(std::uint64_t offset, std::uint64_t count) const {
    detail::check_bounds(offset, count, size_);
    RemoteMemory part = *this;
    part.address_ += offset;
    part.size_ = count;
    return part;
  }
  /// The eight bytes at `offset`, for an atomic operation. Throws unless they are aligned.
  [[nodiscard]] RemoteMemory word(std::uint64_t offset = 0) const;

  bool operator==(const RemoteMemory&) const = default;

 private:
  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
  std::uint32_t key_ = 0;
};

}  // namespace ibrelay

template <>
inline constexpr bool std::ranges::enable_borrowed_range<ibrelay::RegisteredSpan> = true;
