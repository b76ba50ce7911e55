#include "tools/load/one_sided.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <string_view>

namespace ibrelay::load {
namespace {

/// The word for atomics has a cache line to itself.
constexpr std::size_t pattern_offset = 64;
/// How many different places in the pattern a transfer may start at.
constexpr std::size_t source_choices = 16'384;
/// A transfer has this many bytes on either side that must stay zero.
constexpr std::size_t guard_size = 64;
constexpr std::size_t alignment_choices = 64;

std::size_t pattern_size(const Plan& plan) { return source_choices + plan.size; }
std::size_t first_slot_offset(const Plan& plan) { return pattern_offset + pattern_size(plan); }
std::size_t transfer_slot_size(const Plan& plan) {
  return 2 * guard_size + alignment_choices + plan.size;
}

std::size_t write_slot_offset(const Plan& plan, std::size_t memory_size, std::uint64_t number) {
  const std::size_t slots = (memory_size - first_slot_offset(plan)) / transfer_slot_size(plan);
  return first_slot_offset(plan) + number % slots * transfer_slot_size(plan);
}

/// No byte of the pattern is zero, so that a byte which never arrived shows.
void fill_pattern(std::span<std::byte> pattern, const Plan& plan) {
  std::uint64_t bits = 0;
  for (std::size_t index = 0; std::byte & byte : pattern) {
    if (bits == 0) bits = random_bits(plan.seed, index++);
    byte = static_cast<std::byte>((bits & 0xff) % 255 + 1);
    bits >>= 8;
  }
}

Round::Transfer random_transfer(const Plan& plan, std::uint64_t bits) {
  return {.source = random_bits(bits, 0) % source_choices,
          .offset = guard_size + random_bits(bits, 1) % alignment_choices,
          .size = random_size(bits, 1, plan.size)};
}

/// Checks that the slot has the transfer's bytes with zeros around them, and then clears them.
void check_and_clear(std::span<std::byte> slot, const Round::Transfer& transfer,
                     std::span<const std::byte> pattern, Fault fault, std::uint64_t number) {
  static constexpr std::array<std::byte, guard_size> zeros{};
  const auto expect = [&](std::size_t offset, std::span<const std::byte> expected,
                          std::string_view place) {
    const auto found = slot.subspan(offset, expected.size());
    if (std::memcmp(found.data(), expected.data(), expected.size()) == 0) return;
    throw FaultError(
        fault, fmt::format("round {}{}: {}", number, place, describe_difference(found, expected)));
  };
  expect(transfer.offset, pattern.subspan(transfer.source, transfer.size), "");
  expect(transfer.offset - guard_size, zeros, ", before its range");
  expect(transfer.offset + transfer.size, zeros, ", after its range");
  std::memset(&slot[transfer.offset], 0, transfer.size);
}

}  // namespace

Round::Round(const Plan& plan, std::uint64_t number) {
  const std::uint64_t bits = random_bits(~plan.seed, number);
  write = random_transfer(plan, random_bits(bits, 0));
  read = random_transfer(plan, random_bits(bits, 1));
  atomic = static_cast<Atomic>(random_bits(bits, 2) % 3);
  operand = random_bits(bits, 3);
}

std::uint64_t Round::apply(std::uint64_t word) const {
  if (atomic == Atomic::fetch_add) return word + operand;
  return atomic == Atomic::swap ? operand : word;
}

// A write lands only after the message before it has found a receive, and the server reposts a
// receive only when it has checked that message's write. So the client is at most `window` + 1
// writes ahead.
std::size_t OneSidedTarget::bytes(const Plan& plan, std::uint32_t window) {
  return first_slot_offset(plan) + (std::size_t{window} + 1) * transfer_slot_size(plan);
}

OneSidedTarget::OneSidedTarget(const Plan& plan, std::span<std::byte> memory)
    : plan_(plan), memory_(memory) {
  fill_pattern(memory.subspan(pattern_offset, pattern_size(plan)), plan);
}

void OneSidedTarget::check_write(std::uint64_t number, Counts& counts) const {
  const Round::Transfer write = Round(plan_, number).write;
  check_and_clear(memory_.subspan(write_slot_offset(plan_, memory_.size(), number)), write,
                  memory_.subspan(pattern_offset), Fault::write, number);
  ++counts.writes;
  counts.bytes += write.size;
}

// With its message, a round takes at least three entries of the send queue.
OneSidedInitiator::OneSidedInitiator(const Plan& plan, Endpoint& endpoint, std::uint32_t window,
                                     const RemoteMemory& target)
    : plan_(plan),
      endpoint_(endpoint),
      target_(target),
      slots_(window / 3 + 1),
      pattern_(endpoint.allocate(pattern_size(plan))),
      read_slots_(endpoint.allocate(slots_ * transfer_slot_size(plan))),
      atomic_results_(endpoint.allocate(slots_ * sizeof(std::uint64_t))) {
  if (target.size() < OneSidedTarget::bytes(plan, 1)) throw FaultError(Fault::not_understood);
  fill_pattern(pattern_, plan);
}

void OneSidedInitiator::post_round(std::uint64_t number) {
  const Round round(plan_, number);
  const std::size_t slot = write_slot_offset(plan_, target_.size(), number);
  endpoint_.post_write(pattern_.subspan(round.write.source, round.write.size),
                       target_.subspan(slot + round.write.offset, round.write.size));
  endpoint_.post_read(read_slot(number).subspan(round.read.offset, round.read.size),
                      target_.subspan(pattern_offset + round.read.source, round.read.size),
                      read_id);
  if (plan_.atomics) post_atomic(round, number);
}

void OneSidedInitiator::post_atomic(const Round& round, std::uint64_t number) {
  const RegisteredSpan result = atomic_result(number);
  // A result that never arrives must not be right by chance.
  const std::uint64_t wrong = ~posted_word_;
  std::memcpy(result.data(), &wrong, sizeof(wrong));
  if (round.atomic == Round::Atomic::fetch_add) {
    endpoint_.post_fetch_add(result, target_.word(), round.operand, atomic_id);
  } else {
    endpoint_.post_compare_swap(result, target_.word(),
                                round.atomic == Round::Atomic::swap ? posted_word_ : wrong,
                                round.operand, atomic_id);
  }
  posted_word_ = round.apply(posted_word_);
}

// Work requests complete in order, so the counts say which round a completion belongs to.
void OneSidedInitiator::check_completion(std::uint64_t id, Counts& counts) {
  if (id == read_id) {
    const Round::Transfer read = Round(plan_, counts.reads).read;
    check_and_clear(read_slot(counts.reads), read, pattern_, Fault::read, counts.reads);
    ++counts.reads;
    counts.bytes += read.size;
  } else if (id == atomic_id) {
    check_atomic(counts.atomics);
    ++counts.atomics;
  }
}

void OneSidedInitiator::check_atomic(std::uint64_t number) {
  std::uint64_t found = 0;
  std::memcpy(&found, atomic_result(number).data(), sizeof(found));
  if (found != checked_word_) {
    throw FaultError(Fault::atomic, fmt::format("round {}: {:#x} in place of {:#x}", number, found,
                                                checked_word_));
  }
  checked_word_ = Round(plan_, number).apply(checked_word_);
}

RegisteredSpan OneSidedInitiator::read_slot(std::uint64_t number) const {
  return read_slots_.subspan(number % slots_ * transfer_slot_size(plan_),
                             transfer_slot_size(plan_));
}

RegisteredSpan OneSidedInitiator::atomic_result(std::uint64_t number) const {
  return atomic_results_.subspan(number % slots_ * sizeof(std::uint64_t), sizeof(std::uint64_t));
}

}  // namespace ibrelay::load
