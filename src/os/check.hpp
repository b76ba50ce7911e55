#pragma once

#include "os/assert.hpp"

// IBRELAY_CHECK is an assertion on the hot path. Only ibrelay_checked, the build of the data path
// and the adapters that the tests link, evaluates it. The shipped build only compiles it.
#ifdef IBRELAY_CHECKED
#define IBRELAY_CHECK(condition) IBRELAY_ASSERT(condition)
#else
#define IBRELAY_CHECK(condition) static_cast<void>(sizeof(!(condition)))
#endif
