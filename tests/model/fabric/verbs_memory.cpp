// Protection domains and memory regions.

#include <sys/mman.h>
#include <unistd.h>

#include "fabric/call.hpp"

namespace ibrelay::model {
namespace {

const auto page_size = static_cast<std::uintptr_t>(getpagesize());

/// Whole pages are pinned, and each registration is charged in full.
std::uint64_t pinned_bytes(const void* address, std::size_t length) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) % page_size;
  return (offset + length + page_size - 1) / page_size * page_size;
}

/// Only a mapping of its own can be told from outside. AddressSanitizer watches the heap.
bool was_unmapped(void* address) {
  unsigned char resident = 0;
  return reinterpret_cast<std::uintptr_t>(address) % page_size == 0 &&
         mincore(address, 1, &resident) != 0;
}

}  // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call("ibv_alloc_pd");
  if (const int code = call.refusal(Context::of(context))) return no_object(code);
  auto& pd = state().make<Pd>("PD", Context::of(context));
  pd.context = context;
  pd.handle = static_cast<std::uint32_t>(state().objects.size());
  return &pd;
}

int ibv_dealloc_pd(ibv_pd* pd) { return Call("ibv_dealloc_pd").destroy(*static_cast<Pd*>(pd)); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  const Call call("ibv_reg_mr");
  auto& domain = *static_cast<Pd*>(pd);
  if (const int code = call.refusal(domain)) return no_object(code);
  const bool peer_writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (length == 0 || iova != reinterpret_cast<std::uintptr_t>(addr) ||
      (peer_writes && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) {
    return no_object(EINVAL);
  }
  Host& host = *domain.host;
  if (pinned_bytes(addr, length) > host.memlock_limit - host.registered_bytes) {
    return no_object(ENOMEM);
  }
  host.registered_bytes += pinned_bytes(addr, length);
  host.peak_registered_bytes = std::max(host.peak_registered_bytes, host.registered_bytes);

  auto& region = state().make<Mr>("MR", domain);
  static_cast<ibv_mr&>(region) = {pd->context, pd, addr, length};
  region.lkey = state().take_number(host.free_keys);
  region.rkey = state().take_number(host.free_keys);
  region.access = access;
  state().regions[region.lkey] = state().regions[region.rkey] = &region;
  return &region;
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr),
                          static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int) {
  return no_object(EOPNOTSUPP);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const Call call("ibv_dereg_mr");
  auto& region = *static_cast<Mr*>(mr);
  if (const int code = call.destroy(region)) return code;
  if (region.posted_requests > 0) call.misuse("requests on this memory are still posted");
  if (was_unmapped(region.addr)) call.misuse("the memory was freed while it was registered");
  region.host->registered_bytes -= pinned_bytes(region.addr, region.length);
  state().regions.erase(region.lkey);
  state().regions.erase(region.rkey);
  if (region.host->reuses_numbers) {
    region.host->free_keys.push_back(region.rkey);
    region.host->free_keys.push_back(region.lkey);
  }
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
