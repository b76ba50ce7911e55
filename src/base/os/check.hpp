#pragma once

#include "base/os/assert.hpp"

// IBRELAY_CHECK is an assertion on the hot path. Only the tests' builds of the workers, tasks and
// adapters evaluate it. The shipped build only compiles it.
#ifdef IBRELAY_CHECKED
#define IBRELAY_CHECK(condition) IBRELAY_ASSERT(condition)
#else
#define IBRELAY_CHECK(condition) static_cast<void>(sizeof(!(condition)))
#endif
