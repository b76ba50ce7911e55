#pragma once

#include <unistd.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace ibrelay::os {

/// 4 KiB on x86, and often 64 KiB on Arm and POWER.
inline const std::size_t page_size = static_cast<std::size_t>(getpagesize());
inline constexpr std::size_t huge_page_size = std::size_t{2} << 20;

template <typename Number>
constexpr Number round_up(Number value, std::size_t step) {
  return static_cast<Number>((value + step - 1) / step * step);
}

/// Zeroed memory in a mapping of its own, which uses huge pages if the system has any.
class Pages {
 public:
  Pages() = default;
  explicit Pages(std::size_t size);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {start_.get(), start_.get_deleter().size};
  }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* start) const noexcept;
  };
  std::unique_ptr<std::byte, Unmap> start_;
};

/// Asks that untouched, page-aligned memory come from a NUMA node. The kernel may decline.
void prefer_node(std::span<std::byte> bytes, std::optional<unsigned> node) noexcept;

}  // namespace ibrelay::os
