#pragma once

// Finds the functions that the library replaces or calls.

/// The definition that `name` would have without this library.
#define IBRELAY_REAL(name)                                                                        \
  ([] {                                                                                           \
    static const auto found = reinterpret_cast<decltype(&(name))>(ibrelay::preload::next(#name)); \
    return found;                                                                                 \
  }())

namespace ibrelay::preload {

/// The next definition of a function after this library's own, or else the one in the rdma-core
/// that the program has loaded privately. Null if there is none.
void* next(const char* name);
/// The same among the libraries that the program started with. It calls nothing, so it can find
/// dlsym, and works before any library has been initialised.
void* next_without_dlsym(const char* name);
/// dlsym, as it is without this library. It returns null for a null `library`.
void* symbol_in(void* library, const char* name);

}  // namespace ibrelay::preload
