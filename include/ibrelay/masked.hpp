#pragma once

#include <cstdint>
#include <type_traits>

// Masked atomics, which libibverbs lacks, built on any compare-and-swap. Each takes effect in one
// successful swap, so it is atomic with respect to the plain operations as well.
namespace ibrelay {

/// The bits of `value` that `mask` selects.
struct MaskedBits {
  std::uint64_t value = 0;
  std::uint64_t mask = 0;
};

/// A function that takes the expected and the desired word, and returns the word that it found.
template <typename Function>
concept CompareSwap = std::is_invocable_r_v<std::uint64_t, Function, std::uint64_t, std::uint64_t>;

/// Adds two words field by field. Each set bit of `boundaries` is the highest bit of a field: no
/// carry leaves it.
constexpr std::uint64_t add_fields(std::uint64_t left, std::uint64_t right,
                                   std::uint64_t boundaries) noexcept {
  return ((left & ~boundaries) + (right & ~boundaries)) ^ ((left ^ right) & boundaries);
}

/// Stores the bits of `desired` if the word has the bits of `expected`. Returns the old word.
std::uint64_t masked_compare_swap(CompareSwap auto compare_swap, MaskedBits expected,
                                  MaskedBits desired) {
  for (std::uint64_t guess = expected.value & expected.mask;;) {
    const std::uint64_t found =
        compare_swap(guess, (guess & ~desired.mask) | (desired.value & desired.mask));
    if (found == guess || ((found ^ expected.value) & expected.mask) != 0) return found;
    guess = found;
  }
}

/// Adds to the word as add_fields does. Returns the old word.
std::uint64_t masked_fetch_add(CompareSwap auto compare_swap, std::uint64_t addend,
                               std::uint64_t boundaries) {
  for (std::uint64_t guess = 0;;) {
    const std::uint64_t found = compare_swap(guess, add_fields(guess, addend, boundaries));
    if (found == guess) return found;
    guess = found;
  }
}

}  // namespace ibrelay
