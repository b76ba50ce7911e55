#pragma once

#include <cstdio>
#include <cstdlib>

namespace ibrelay::os {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_assertion(const char* condition,
                                                                  const char* file, int line) {
  std::fprintf(stderr, "ibrelay: internal error at %s:%d: %s is false; please report this\n", file,
               line, condition);
  std::abort();
}

}  // namespace ibrelay::os

/// Asserts one of the relay's own invariants, never a peer's behaviour. It is evaluated in every
/// build, so use IBRELAY_CHECK on the hot path instead.
#define IBRELAY_ASSERT(condition) \
  ((condition) ? void() : ::ibrelay::os::fail_assertion(#condition, __FILE_NAME__, __LINE__))
