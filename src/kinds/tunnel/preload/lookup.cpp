// NCCL opens libibverbs with dlopen and asks it for each function with dlvsym, which LD_PRELOAD
// alone does not affect.

#include <dlfcn.h>

#include <string_view>

#include "kinds/tunnel/preload/process.hpp"

namespace {

using Lookup = void* (*)(void*, const char*, const char*);

/// This library's own function of that name and version, or null.
void* replacement_for(Lookup lookup, const char* name, const char* version) {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&replacement_for), &own);
  void* const library = dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* const found = lookup(library, name, version);
  dlclose(library);
  // Clear the error of a failed lookup, so that the program's dlerror() does not report it.
  dlerror();
  Dl_info home{};
  return found != nullptr && dladdr(found, &home) != 0 && home.dli_fbase == own.dli_fbase ? found
                                                                                          : nullptr;
}

}  // namespace

extern "C" void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  const Lookup real = IBRELAY_REAL(dlvsym);
  const std::string_view family = version;
  const bool is_rdma = family.starts_with("IBVERBS_") || family.starts_with("RDMACM_") ||
                       family.starts_with("MLX5_");
  if (is_rdma && handle != RTLD_NEXT) {
    // A program that probes for a newer function must not find one that only this library has.
    void* const original = real(handle, name, version);
    void* const own = original != nullptr ? replacement_for(real, name, version) : nullptr;
    if (own != nullptr) return own;
  }
  // This must be a tail call, since dlvsym resolves RTLD_NEXT from its caller's address.
  return real(handle, name, version);
}
