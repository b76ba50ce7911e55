#include "cm/session_ids.hpp"

#include <sys/mman.h>

namespace ibrelay::cm {

SessionIds::SessionIds()
    : SessionIds({memfd_create("ibrelay-session-ids", MFD_CLOEXEC), "memfd_create"}) {}

SessionIds::SessionIds(os::Descriptor file) : file_(std::move(file)) {
  if (ftruncate(fd(), sizeof(Count)) != 0) throw Error("ftruncate", errno);
  void* const start = mmap(nullptr, sizeof(Count), PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how MAP_FAILED is defined
  if (start == MAP_FAILED) throw Error("mmap", errno);
  last_.reset(static_cast<Count*>(start));
}

void SessionIds::Unmap::operator()(Count* count) const noexcept { munmap(count, sizeof(Count)); }

}  // namespace ibrelay::cm
