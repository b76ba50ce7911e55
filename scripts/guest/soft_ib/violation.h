// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
#pragma once

#include <rdma/ib_verbs.h>

// Records that a program broke a rule of the card, which fails the lab's current case.
__printf(2, 3) void report_violation(const struct ib_device* device, const char* format, ...);
