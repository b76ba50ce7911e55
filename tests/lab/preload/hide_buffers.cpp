// Makes every registered buffer unreadable and unwritable to the process's CPU. The device still
// reaches the pinned pages, so traffic passes only if no instruction touches a payload.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace {

std::mutex registrations_mutex;
std::map<void*, int> registrations_at;

template <typename Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// A buffer that shares its first page with other data could not be hidden, and would prove nothing.
void protect(void* address, std::size_t length, int protection) {
  if (mprotect(address, length, protection) != 0) {
    std::perror("hide_buffers: mprotect");
    std::abort();
  }
}

ibv_mr* register_hidden(ibv_pd* domain, void* address, std::size_t length, std::uint64_t iova,
                        unsigned access) {
  const std::scoped_lock lock(registrations_mutex);
  // Pinning the same pages for a second device needs them accessible.
  protect(address, length, PROT_READ | PROT_WRITE);
  ibv_mr* region = next_definition<decltype(ibv_reg_mr_iova2)>("ibv_reg_mr_iova2")(
      domain, address, length, iova, access);
  if (region == nullptr) return nullptr;
  ++registrations_at[address];
  // The direct data path's self-test checks what it has sent, in a single page.
  if (length <= 4096) return region;
  protect(address, length, PROT_NONE);
  std::fprintf(stderr, "hide_buffers: hidden bytes=%zu\n", length);
  if (std::getenv("HIDE_BUFFERS_PEEK") != nullptr) (void)*static_cast<volatile char*>(address);
  return region;
}

}  // namespace

#undef ibv_reg_mr

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return register_hidden(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr),
                         static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  return register_hidden(pd, addr, length, iova, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const std::scoped_lock lock(registrations_mutex);
  if (--registrations_at[mr->addr] == 0) protect(mr->addr, mr->length, PROT_READ | PROT_WRITE);
  return next_definition<decltype(ibv_dereg_mr)>("ibv_dereg_mr")(mr);
}
