#include "kinds/tunnel/library/regions.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace ibrelay::host {
namespace {

/// Tests an address without risking a fault, since a GPU's memory can have an address in this
/// process that the CPU cannot access.
bool is_readable(void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{address, 1};
  if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1) return true;
  if (errno == EFAULT) return false;
  // A container or an emulator may refuse that call. This one reads its signal set, and only then
  // fails for its invalid first argument.
  constexpr std::uintptr_t set_size = 8;
  const std::uintptr_t set = reinterpret_cast<std::uintptr_t>(address) / set_size * set_size;
  return syscall(SYS_rt_sigprocmask, -1, set, nullptr, set_size) != 0 && errno == EINVAL;
}

}  // namespace

const ProtectionDomain& Regions::domain() {
  const std::scoped_lock lock(mutex_);
  if (!domain_) domain_ = ProtectionDomain(context_);
  return domain_;
}

void Regions::add(const ibv_mr& region, const Registration& registration) {
  const auto [iova, access, dmabuf, offset] = registration;
  const bool is_writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  // The shadow never has relaxed ordering, since the result of a read or an atomic must be in
  // memory before the acknowledgement that follows it.
  const unsigned shadow_access =
      IBV_ACCESS_REMOTE_READ | (access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB)) |
      (is_writable ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
  ibv_pd* const pd = domain().get();
  Owner<ibv_mr, ibv_dereg_mr> shadow(
      dmabuf < 0 ? ibv_reg_mr_iova2(pd, region.addr, region.length, iova, shadow_access)
                 : ibv_reg_dmabuf_mr(pd, offset, region.length, iova, dmabuf,
                                     static_cast<int>(shadow_access)),
      "ibv_reg_mr");
  auto* const bytes =
      dmabuf < 0 && is_readable(region.addr) ? static_cast<std::byte*>(region.addr) : nullptr;
  const Region added{
      iova,
      region.length,
      bytes,
      region.pd->handle,
      is_writable,
      shadow->rkey,
      (access & IBV_ACCESS_ON_DEMAND) == 0 ? std::optional(shadow->lkey) : std::nullopt};

  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[region.lkey] = {added, std::move(shadow)};
  by_key_.set(region.lkey, &entry.region);
}

void Regions::remove(std::uint32_t lkey) {
  const std::scoped_lock lock(mutex_);
  by_key_.set(lkey, nullptr);
  entries_.erase(lkey);
}

}  // namespace ibrelay::host
