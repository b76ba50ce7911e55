// The operations of a Connection that sleep until their work completes.
#include <endian.h>

#include <array>
#include <cstring>

#include "deadline.hpp"
#include "ibrelay/connection.hpp"

namespace ibrelay {
namespace {

/// Calls `is_done` until it returns true, and sleeps in between. Returns false if the time runs
/// out.
bool wait_until(Connection& connection, std::chrono::milliseconds timeout, auto is_done) {
  const detail::Deadline deadline(timeout);
  while (!is_done()) {
    connection.arm();
    if (is_done()) break;
    if (!deadline.sleep_on(connection.descriptor())) return false;
  }
  return true;
}

Message message_of(const ibv_wc& completion) {
  Message message{.id = completion.wr_id,
                  .size = completion.byte_len,
                  .is_write = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM};
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) message.tag = be32toh(completion.imm_data);
  return message;
}

std::uint64_t load_word(RegisteredSpan memory) {
  std::uint64_t word = 0;
  std::memcpy(&word, memory.data(), sizeof(word));
  return word;
}

/// A compare-and-swap that throws after the deadline. Without that, a masked operation could retry
/// for ever on a word that others keep changing.
auto swap_until(Connection& connection, const RemoteMemory& word, detail::Deadline deadline) {
  return [&connection, word, deadline](std::uint64_t expected, std::uint64_t desired) {
    if (deadline.has_passed()) {
      throw Error("masked atomic", ETIMEDOUT, "others kept changing the word: try again");
    }
    return connection.compare_swap(word, expected, desired);
  };
}

}  // namespace

std::optional<Message> Connection::wait_for_message(std::chrono::milliseconds timeout) {
  ibv_wc completion{.status = IBV_WC_WR_FLUSH_ERR};
  const auto has_outcome = [&] {
    return !poll_receives({&completion, 1}).empty() || state_ == State::closed;
  };
  if (!wait_until(*this, timeout, has_outcome)) {
    throw Error("wait_for_message", ETIMEDOUT, "check that a receive is posted and the peer sends");
  }
  if (completion.status == IBV_WC_SUCCESS) return message_of(completion);
  close();
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return std::nullopt;
  throw completion_error("receive", completion.status);
}

void Connection::finish(std::string_view call) {
  ibv_wc_status status = IBV_WC_SUCCESS;
  const auto has_outcome = [&] {
    std::array<ibv_wc, 16> space;
    for (auto batch = poll_sends(space); !batch.empty(); batch = poll_sends(space)) {
      for (const ibv_wc& completion : batch) {
        if (status == IBV_WC_SUCCESS) status = completion.status;
      }
    }
    return sends_outstanding() == 0 || status != IBV_WC_SUCCESS || state_ == State::closed;
  };
  const bool in_time = wait_until(*this, options_.timeout, has_outcome);
  if (status == IBV_WC_SUCCESS && sends_outstanding() == 0) return;
  close();  // Otherwise the device could still use the caller's memory.
  if (!in_time) throw Error(call, ETIMEDOUT, "check that the peer posts receives");
  throw completion_error(call, status == IBV_WC_SUCCESS ? IBV_WC_WR_FLUSH_ERR : status);
}

void Connection::send(RegisteredSpan message) {
  post_send(message);
  finish("send");
}

void Connection::read(RegisteredSpan local, const RemoteMemory& remote) {
  post_read(local, remote);
  finish("read");
}

void Connection::write(RegisteredSpan local, const RemoteMemory& remote) {
  post_write(local, remote);
  finish("write");
}

void Connection::write_and_notify(RegisteredSpan local, const RemoteMemory& remote,
                                  std::uint32_t tag) {
  post_write_and_notify(local, remote, tag);
  finish("write_and_notify");
}

RegisteredSpan Connection::atomic_result() {
  if (atomic_result_.size() == 0) atomic_result_ = allocate(sizeof(std::uint64_t));
  return atomic_result_;
}

std::uint64_t Connection::fetch_add(const RemoteMemory& word, std::uint64_t addend) {
  post_fetch_add(atomic_result(), word, addend);
  finish("fetch_add");
  return load_word(atomic_result_);
}

std::uint64_t Connection::compare_swap(const RemoteMemory& word, std::uint64_t expected,
                                       std::uint64_t desired) {
  post_compare_swap(atomic_result(), word, expected, desired);
  finish("compare_swap");
  return load_word(atomic_result_);
}

std::uint64_t Connection::masked_fetch_add(const RemoteMemory& word, std::uint64_t addend,
                                           std::uint64_t boundaries) {
  const detail::Deadline deadline(options_.timeout);
  return ibrelay::masked_fetch_add(swap_until(*this, word, deadline), addend, boundaries);
}

std::uint64_t Connection::masked_compare_swap(const RemoteMemory& word, MaskedBits expected,
                                              MaskedBits desired) {
  const detail::Deadline deadline(options_.timeout);
  return ibrelay::masked_compare_swap(swap_until(*this, word, deadline), expected, desired);
}

}  // namespace ibrelay
