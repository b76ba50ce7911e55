// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Protection domains and memory regions. The functions need the engine's lock.
#pragma once

#include "adapter.h"

// A scatter/gather list, and the rights with which it is used.
struct buffer {
  struct ib_pd* pd;
  const struct ib_sge* sge;
  u32 count;
  int access;
};

extern const struct ib_device_ops memory_ops;

bool buffer_is_valid(struct buffer buffer);
// The range must lie within the buffer. These return false if an entry's key does not allow the
// access, which can happen in the middle of a message if its region is deregistered.
bool buffer_read(struct buffer buffer, u32 offset, void* data, u32 length);
bool buffer_write(struct buffer buffer, u32 offset, const void* data, u32 length);
// Returns the aligned word that is the buffer's one entry, or NULL.
atomic64_t* buffer_as_word(struct buffer buffer);

// These act on regions from ib_alloc_mr, and return false if the key names none.
bool memory_fast_register(struct ib_pd* pd, u32 key, u64 iova, u64 length, int access);
bool memory_invalidate(struct ib_pd* pd, u32 key);
