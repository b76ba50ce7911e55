#pragma once

#include <atomic>
#include <cstdint>

// Memory barriers, which order the CPU's reads and writes as the card sees them.
namespace ibrelay::mlx5 {

#if defined(__x86_64__)

inline constexpr bool has_barriers = true;
// x86 keeps loads in order, and stores too. Only write-combining memory needs an instruction.
inline void order_writes_to_memory() { asm volatile("" ::: "memory"); }
inline void order_after_reads() { asm volatile("" ::: "memory"); }
inline void order_writes_to_registers() { asm volatile("sfence" ::: "memory"); }

#elif defined(__aarch64__)

inline constexpr bool has_barriers = true;
inline void order_writes_to_memory() { asm volatile("dmb oshst" ::: "memory"); }
inline void order_after_reads() { asm volatile("dmb oshld" ::: "memory"); }
inline void order_writes_to_registers() { asm volatile("dsb st" ::: "memory"); }

#else

// These only let the code compile: unsupported_reason() rules out the direct path on this CPU.
inline constexpr bool has_barriers = false;
inline void order_writes_to_memory() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void order_after_reads() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void order_writes_to_registers() { std::atomic_thread_fence(std::memory_order_seq_cst); }

#endif

/// Rings a doorbell, after its doorbell record has been written. The register must belong to the
/// calling thread's thread domain, or to a context in which libmlx5 posts nothing. The second
/// barrier keeps write combining from merging this doorbell with the next.
inline void ring_doorbell(volatile std::uint64_t* card_register, std::uint64_t bytes) {
  order_writes_to_registers();
  *card_register = bytes;
  order_writes_to_registers();
}

}  // namespace ibrelay::mlx5
