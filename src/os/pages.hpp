#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace ibrelay::os {

inline constexpr std::size_t page_size = 4096;
inline constexpr std::size_t huge_page_size = std::size_t{2} << 20;

template <typename Number>
constexpr Number round_up(Number value, std::size_t step) {
  return static_cast<Number>((value + step - 1) / step * step);
}

/// Zeroed memory of its own mapping, in huge pages where the system has them to give.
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
