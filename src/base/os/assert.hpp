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

/// States an invariant of the relay's own, never a peer's behaviour. It is checked in every build,
/// so it is not for the path of a message.
#define IBRELAY_ASSERT(condition) \
  ((condition) ? void() : ::ibrelay::os::fail_assertion(#condition, __FILE_NAME__, __LINE__))
