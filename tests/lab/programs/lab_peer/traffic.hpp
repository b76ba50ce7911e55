#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <vector>

// What the two ends send. Each can compute all of it, so each can check every byte.
namespace lab {

constexpr std::uint32_t largest_message = 256 * 1024;
constexpr std::uint32_t endless = std::numeric_limits<std::uint32_t>::max();
/// Set in the immediate data of the message that ends an endless stream.
constexpr std::uint32_t last_message_flag = 1U << 31;

constexpr std::size_t connect_data_size = 56;
constexpr std::size_t accept_data_size = 196;
constexpr std::size_t reject_data_size = 148;

/// Chosen by the client, and sent in its private data.
struct Plan {
  std::uint64_t stream = 0;
  std::uint32_t messages = 100;
  std::uint32_t replies = 100;
  std::uint32_t max_size = 4096;
  /// Sent in rotation. With none, sizes are mixed from 0 to max_size.
  std::array<std::uint32_t, 4> sizes{};
  std::uint8_t size_count = 0;
  bool server_closes = false;
  std::uint16_t pace_ms = 0;
};
static_assert(sizeof(Plan) <= connect_data_size - 16, "leave room for bytes that are checked");

enum class Kind : std::uint8_t { send, send_with_immediate, write_with_immediate };

struct Message {
  Kind kind;
  std::uint32_t immediate;
  std::span<std::byte> payload;
};

/// The finaliser of SplitMix64.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

constexpr std::size_t pattern_offsets = 65536;

/// Every payload is a piece of this, so sending needs no copy and checking is one memcmp.
inline std::span<std::byte> pattern() {
  static std::vector<std::uint64_t> words = [] {
    std::vector<std::uint64_t> made((largest_message + pattern_offsets) / sizeof(std::uint64_t));
    for (std::size_t index = 0; index < made.size(); ++index) made[index] = scramble(index + 1);
    return made;
  }();
  return std::as_writable_bytes(std::span(words));
}

inline std::uint32_t size_of(const Plan& plan, std::uint32_t number, std::uint64_t random) {
  if (plan.size_count > 0) return plan.sizes.at(number % plan.size_count);
  if (number % 50 == 1) return 0;
  if (number % 50 == 2) return plan.max_size;
  const std::uint32_t ceiling = plan.max_size >> (random % 10);
  return static_cast<std::uint32_t>((random >> 8) % (ceiling + 1));
}

inline Message message_at(const Plan& plan, bool from_client, std::uint32_t number) {
  const std::uint64_t random = scramble(plan.stream + 2ULL * number + (from_client ? 1 : 0));
  const std::uint32_t size = size_of(plan, number, scramble(random));
  Kind kind = (random & 1) != 0 ? Kind::send : Kind::send_with_immediate;
  if (size == 0 && (random & 3) == 0) kind = Kind::write_with_immediate;
  return {kind, static_cast<std::uint32_t>(random >> 33),
          pattern().subspan((random >> 2) % pattern_offsets, size)};
}

/// Private data of that size, different for each stream and size.
inline std::span<const std::byte> private_data(const Plan& plan, std::size_t size) {
  return pattern().subspan(scramble(plan.stream + size) % pattern_offsets, size);
}

inline bool is_private_data(std::span<const std::byte> bytes, const Plan& plan, std::size_t size) {
  return bytes.size() >= size &&
         std::memcmp(bytes.data(), private_data(plan, size).data(), size) == 0;
}

inline std::array<std::byte, connect_data_size> encode(const Plan& plan) {
  std::array<std::byte, connect_data_size> bytes{};
  const auto filler = private_data(plan, bytes.size() - sizeof plan);
  std::memcpy(bytes.data(), &plan, sizeof plan);
  std::memcpy(bytes.data() + sizeof plan, filler.data(), filler.size());
  return bytes;
}

inline std::optional<Plan> decode(std::span<const std::byte> bytes) {
  if (bytes.size() < connect_data_size) return std::nullopt;
  Plan plan;
  std::memcpy(&plan, bytes.data(), sizeof plan);
  if (!is_private_data(bytes.subspan(sizeof plan), plan, connect_data_size - sizeof plan)) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace lab
