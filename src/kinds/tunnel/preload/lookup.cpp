// NCCL and many others open libibverbs with dlopen, and ask it for each function with dlsym or
// dlvsym, which LD_PRELOAD alone does not affect.
//
// Both functions must end in a tail call, since glibc resolves RTLD_NEXT and RTLD_DEFAULT from its
// caller's address. They may be called before any constructor has run, and from inside malloc.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>

#include "kinds/tunnel/preload/rdma_core.hpp"
#include "kinds/tunnel/preload/symbols.hpp"

namespace {

template <typename Function>
Function* real_lookup(const char* name) {
  static constinit std::atomic<void*> found = nullptr;
  if (found == nullptr) found = ibrelay::preload::next_without_dlsym(name);
  return reinterpret_cast<Function*>(found.load());
}

bool is_of_rdma_core(std::string_view name) {
  constexpr std::array<std::string_view, 5> prefixes{"ibv_", "_ibv_", "rdma_", "rsocket",
                                                     "mlx5dv_"};
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

/// This library's own function in place of the one that `look_up` finds in `handle`, or null. A
/// program that probes for a newer function must not find one that only this library has. If the
/// tunnel uses a renamed libibverbs, the other verbs must come from that too.
[[gnu::noinline]] void* replacement_in(void* handle, auto look_up) {
  if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || look_up(handle) == nullptr) return nullptr;
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&is_of_rdma_core), &own);
  void* const library = dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* found = look_up(library);
  dlclose(library);
  void* const renamed = ibrelay::preload::RdmaCore::renamed_libibverbs();
  if (found == nullptr && renamed != nullptr) found = look_up(renamed);
  // Clear the error of a failed lookup, so that the program's dlerror() does not report it.
  dlerror();
  return found;
}

}  // namespace

extern "C" void* dlsym(void* handle, const char* name) noexcept {
  auto* const real = real_lookup<decltype(dlsym)>("dlsym");
  if (is_of_rdma_core(name)) {
    if (void* own = replacement_in(handle, [=](void* in) { return real(in, name); })) return own;
  }
  return real(handle, name);
}

extern "C" void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  auto* const real = real_lookup<decltype(dlvsym)>("dlvsym");
  if (is_of_rdma_core(name)) {
    const auto look_up = [=](void* in) { return real(in, name, version); };
    if (void* own = replacement_in(handle, look_up)) return own;
  }
  return real(handle, name, version);
}
