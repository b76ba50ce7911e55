// The linker sends this program's getpagesize, mmap and munmap to the functions below, which
// behave as on a machine with 64 KiB pages.

#include "base/os/pages.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>

#include "support/catch.hpp"

namespace {

constexpr std::size_t large_page = std::size_t{64} << 10;
std::size_t mapped_bytes = 0;

std::size_t whole_pages(std::size_t size) { return ibrelay::os::round_up(size, large_page); }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
extern "C" {

void* __real_mmap(void* address, std::size_t size, int protection, int flags, int fd, off_t offset);
int __real_munmap(void* address, std::size_t size);

int __wrap_getpagesize() { return large_page; }

void* __wrap_mmap(void* address, std::size_t size, int protection, int flags, int fd,
                  off_t offset) {
  if ((flags & MAP_HUGETLB) != 0) return MAP_FAILED;
  void* start = __real_mmap(address, whole_pages(size) + large_page, protection, flags, fd, offset);
  if (start == MAP_FAILED) return start;
  mapped_bytes += whole_pages(size);
  const auto number = reinterpret_cast<std::uintptr_t>(start);
  return static_cast<std::byte*>(start) + (whole_pages(number) - number);
}

int __wrap_munmap(void* address, std::size_t size) {
  if (reinterpret_cast<std::uintptr_t>(address) % large_page != 0) {
    errno = EINVAL;
    return -1;
  }
  mapped_bytes -= whole_pages(size);
  return __real_munmap(address, whole_pages(size));
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

namespace ibrelay::os {

TEST_CASE("with 64 KiB pages, a mapping is whole pages and all of it is returned") {
  const std::size_t size = GENERATE(std::size_t{1}, std::size_t{4096}, large_page + 4096,
                                    huge_page_size, huge_page_size + 4096, 3 * huge_page_size - 1);
  CAPTURE(size);
  const std::size_t before = mapped_bytes;
  {
    const Pages pages(size);
    CHECK(pages.bytes().size() == whole_pages(size));
    CHECK(mapped_bytes - before == whole_pages(size));
    pages.bytes().front() = pages.bytes().back() = std::byte{1};
  }
  CHECK(mapped_bytes == before);
}

}  // namespace ibrelay::os
