#include "tools/load/wire.hpp"

#include <endian.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

namespace ibrelay::load {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);
/// "ibload" and the protocol's version.
constexpr std::uint64_t signature = 0x69'62'6c'6f'61'64'01;

enum HelloWord : std::size_t { size_word = 1, count_word, seed_word, flags_word };
enum HelloFlag : std::uint64_t {
  to_server_flag = 1,
  to_client_flag = 2,
  ping_pong_flag = 4,
  verify_flag = 8,
  varied_flag = 16,
  one_sided_flag = 32,
  atomics_flag = 64,
  all_flags = 127
};

const char* describe_fault(Fault fault) {
  switch (fault) {
    case Fault::no_memory:
      return "the buffers do not fit in memory; use smaller --sizes, fewer --connections or a "
             "smaller --window, and check ulimit -l";
    case Fault::order: return "a message was lost, repeated or out of order";
    case Fault::size: return "a message arrived with the wrong size";
    case Fault::content: return "a message arrived with the wrong content";
    case Fault::count: return "the last messages were lost";
    case Fault::write: return "an RDMA write left the wrong content";
    case Fault::read: return "an RDMA read returned the wrong content";
    case Fault::atomic: return "an atomic operation returned the wrong value";
    case Fault::not_understood: break;
  }
  return "a message was not understood; run the same version of ibrelay bench at both ends";
}

void store_word(std::span<std::byte> message, std::size_t index, std::uint64_t value) {
  value = htole64(value);
  std::memcpy(message.data() + index * word_size, &value, word_size);
}

std::uint64_t word_at(std::span<const std::byte> message, std::size_t index) {
  std::uint64_t value = 0;
  std::memcpy(&value, message.data() + index * word_size, word_size);
  return le64toh(value);
}

/// The expected content depends on the connection, the message and the offset, so that misplaced
/// bytes show.
std::uint64_t content_word(const Plan& plan, std::uint64_t number, std::size_t index) {
  return plan.seed + number * 0x9e3779b97f4a7c15 + index * 0xd1b54a32d192ed03;
}

bool has_content(std::span<const std::byte> message, const Plan& plan, std::uint64_t number) {
  const std::size_t words = message.size() / word_size;
  std::uint64_t difference = 0;
  for (std::size_t index = 1; index < words; ++index) {
    difference |= word_at(message, index) ^ content_word(plan, number, index);
  }
  const std::uint64_t last = htole64(content_word(plan, number, words));
  return difference == 0 &&
         std::memcmp(message.data() + words * word_size, &last, message.size() % word_size) == 0;
}

std::string locate_wrong_content(std::span<const std::byte> message, const Plan& plan,
                                 std::uint64_t number) {
  std::vector<std::byte> expected(message.size());
  write_data(expected, plan, number);
  return fmt::format("message {}: {}", number, describe_difference(message, expected));
}

}  // namespace

FaultError::FaultError(Fault fault, const std::string& where)
    : std::runtime_error(describe_fault(fault) + (where.empty() ? "" : " (" + where + ')')),
      fault_(fault) {}

std::string describe_difference(std::span<const std::byte> found,
                                std::span<const std::byte> expected) {
  const auto [wrong, right] = std::ranges::mismatch(found, expected);
  if (wrong == found.end())
    return fmt::format("its {} bytes changed as they were checked", found.size());
  return fmt::format("byte {} of {} is {:#04x} in place of {:#04x}", wrong - found.begin(),
                     found.size(), std::to_integer<unsigned>(*wrong),
                     std::to_integer<unsigned>(*right));
}

// This is SplitMix64.
std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

std::size_t random_size(std::uint64_t bits, std::size_t least, std::size_t most) {
  const auto exponents = static_cast<std::uint64_t>(std::bit_width(most));
  const std::uint64_t range = std::uint64_t{2} << (bits >> 32) % exponents;
  return std::min(least + bits % range, most);
}

std::size_t size_of(const Plan& plan, std::uint64_t number) {
  return plan.varied ? random_size(random_bits(plan.seed, number), header_size, plan.size)
                     : plan.size;
}

void write_header(std::span<std::byte> message, Header header) {
  store_word(message, 0, header.value << 8 | static_cast<std::uint8_t>(header.kind));
}

void write_hello(std::span<std::byte> message, const Plan& plan) {
  const auto flag = [](bool is_set, std::uint64_t bit) { return is_set ? bit : 0; };
  write_header(message, {Kind::hello, signature});
  store_word(message, size_word, plan.size);
  store_word(message, count_word, plan.count);
  store_word(message, seed_word, plan.seed);
  store_word(message, flags_word,
             flag(plan.to_server, to_server_flag) | flag(plan.to_client, to_client_flag) |
                 flag(plan.ping_pong, ping_pong_flag) | flag(plan.verify, verify_flag) |
                 flag(plan.varied, varied_flag) | flag(plan.one_sided, one_sided_flag) |
                 flag(plan.atomics, atomics_flag));
}

void write_data(std::span<std::byte> message, const Plan& plan, std::uint64_t number) {
  write_header(message, {Kind::data, number});
  if (!plan.verify) return;
  const std::size_t words = message.size() / word_size;
  for (std::size_t index = 1; index < words; ++index) {
    store_word(message, index, content_word(plan, number, index));
  }
  const std::uint64_t last = htole64(content_word(plan, number, words));
  std::memcpy(message.data() + words * word_size, &last, message.size() % word_size);
}

Header read_header(std::span<const std::byte> message) {
  if (message.size() < header_size) throw FaultError(Fault::size);
  const std::uint64_t word = word_at(message, 0);
  return {static_cast<Kind>(word & 0xff), word >> 8};
}

Plan read_hello(std::span<const std::byte> message) {
  if (message.size() != hello_size) throw FaultError(Fault::not_understood);
  const Header header = read_header(message);
  const std::uint64_t size = word_at(message, size_word);
  const std::uint64_t flags = word_at(message, flags_word);
  if (header.kind != Kind::hello || header.value != signature || flags > all_flags ||
      size != std::clamp<std::uint64_t>(size, header_size, max_message_size)) {
    throw FaultError(Fault::not_understood);
  }
  return {.size = size,
          .count = word_at(message, count_word),
          .seed = word_at(message, seed_word),
          .to_server = (flags & to_server_flag) != 0,
          .to_client = (flags & to_client_flag) != 0,
          .ping_pong = (flags & ping_pong_flag) != 0,
          .verify = (flags & verify_flag) != 0,
          .varied = (flags & varied_flag) != 0,
          .one_sided = (flags & one_sided_flag) != 0,
          .atomics = (flags & atomics_flag) != 0};
}

void check_data(std::span<const std::byte> message, const Plan& plan, std::uint64_t number) {
  if (const std::uint64_t found = read_header(message).value; found != number) {
    throw FaultError(Fault::order, fmt::format("message {} came in place of {}", found, number));
  }
  if (const std::size_t size = size_of(plan, number); message.size() != size) {
    throw FaultError(Fault::size, fmt::format("message {}: {} bytes in place of {}", number,
                                              message.size(), size));
  }
  if (plan.verify && !has_content(message, plan, number)) {
    throw FaultError(Fault::content, locate_wrong_content(message, plan, number));
  }
}

}  // namespace ibrelay::load
