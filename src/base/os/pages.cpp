#include "base/os/pages.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <limits>

#include "ibrelay/error.hpp"

namespace ibrelay::os {
namespace {

std::byte* try_map(std::size_t size, int flags) {
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

/// Transparent huge pages cover only aligned ranges, so map extra and trim both ends.
std::byte* try_map_aligned(std::size_t size) {
  std::byte* const mapped = try_map(size + huge_page_size, 0);
  if (mapped == nullptr) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t lead = round_up(address, huge_page_size) - address;
  if (lead != 0) munmap(mapped, lead);
  munmap(mapped + lead + size, huge_page_size - lead);
  madvise(mapped + lead, size, MADV_HUGEPAGE);
  return mapped + lead;
}

std::byte* map_pages(std::size_t size) {
  constexpr int huge_2_mib = MAP_HUGETLB | (21 << MAP_HUGE_SHIFT);
  // Use reserved huge pages only for an exact fit, because rounding up would take more memory than
  // admission counted.
  std::byte* start = size % huge_page_size == 0 ? try_map(size, huge_2_mib) : nullptr;
  if (start == nullptr) start = size < huge_page_size ? try_map(size, 0) : try_map_aligned(size);
  if (start == nullptr) throw Error("mmap", errno, "lower memory_limit, or raise vm.max_map_count");
  return start;
}

}  // namespace

Pages::Pages(std::size_t size)
    : start_(map_pages(round_up(size, page_size)), Unmap{round_up(size, page_size)}) {}

void Pages::Unmap::operator()(std::byte* start) const noexcept { munmap(start, size); }

void prefer_node(std::span<std::byte> bytes, std::optional<unsigned> node) noexcept {
  constexpr unsigned mask_bits = std::numeric_limits<unsigned long>::digits;
  if (!node || *node >= mask_bits) return;
  const unsigned long mask = 1UL << *node;
  syscall(SYS_mbind, bytes.data(), bytes.size(), MPOL_PREFERRED, &mask, mask_bits + 1, 0);
}

}  // namespace ibrelay::os
