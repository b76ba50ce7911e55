#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "ibrelay/completions.hpp"
#include "ibrelay/memory.hpp"
#include "ibrelay/verbs.hpp"

namespace ibrelay {

/// How many requests may be posted and not yet polled.
struct QueueDepths {
  std::uint32_t send = 64;
  std::uint32_t receive = 64;
};

namespace detail {

constexpr std::size_t max_request_size = std::size_t{1} << 31;

/// Points a send or receive request at `memory`.
void attach(auto& request, ibv_sge& element, RegisteredSpan memory) {
  element = {.addr = reinterpret_cast<std::uintptr_t>(memory.data()),
             .length = static_cast<std::uint32_t>(memory.size()),
             .lkey = memory.local_key()};
  request.sg_list = &element;
  request.num_sge = 1;
  // One comparison finds both an empty span and one that is too long. An empty span gets no scatter
  // entry, since some devices take a length of zero to mean 2 GiB.
  if (memory.size() - 1 >= max_request_size) [[unlikely]] {
    if (memory.size() != 0) throw_error("work request", EMSGSIZE);
    request.num_sge = 0;
  }
}

}  // namespace detail

/// A queue pair with its own domain, completion queues and memory. Nothing here blocks.
///
/// Every post yields one completion, which carries `id` as its wr_id; each queue completes in
/// order. Memory belongs to the device until then. Posting to a full queue throws Error with
/// ENOBUFS and changes nothing. One thread at a time may use an endpoint.
class Endpoint {
 public:
  /// `type` is IBV_QPT_RC or IBV_QPT_XRC_SEND. The queue pair starts in the reset state.
  Endpoint(ibv_context* context, QueueDepths depths, ibv_qp_type type = IBV_QPT_RC);
  Endpoint(Endpoint&&) = default;
  // There is no move assignment, since it would free the PD before the objects that are in it.
  Endpoint& operator=(Endpoint&&) = delete;

  /// Zeroed, page-aligned memory that lives as long as the endpoint. `access` adds
  /// IBV_ACCESS_REMOTE_* flags to local write access.
  [[nodiscard]] RegisteredSpan allocate(std::size_t size, unsigned access = 0);
  /// Registers the caller's memory, which must outlive the endpoint.
  [[nodiscard]] RegisteredSpan register_memory(std::span<std::byte> bytes, unsigned access = 0);

  void post_receive(RegisteredSpan memory, std::uint64_t id = 0) {
    ibv_recv_wr request{.wr_id = id};
    ibv_sge element;
    detail::attach(request, element, memory);
    ibv_recv_wr* failed;
    receives_.post("ibv_post_recv", [&] { return ibv_post_recv(pair_.get(), &request, &failed); });
  }

  void post_send(RegisteredSpan message, std::uint64_t id = 0) {
    ibv_send_wr request;  // Zeroing its 128 bytes would cost as much as the rest of the send.
    request.opcode = IBV_WR_SEND;
    request.send_flags = 0;
    post(request, message, id);
  }

  /// Reads and writes move local.size() bytes, from or to the start of `remote`.
  void post_read(RegisteredSpan local, const RemoteMemory& remote, std::uint64_t id = 0);
  void post_write(RegisteredSpan local, const RemoteMemory& remote, std::uint64_t id = 0);
  /// A write that also completes one of the peer's receives, once every byte is in place.
  void post_write_and_notify(RegisteredSpan local, const RemoteMemory& remote, std::uint32_t tag,
                             std::uint64_t id = 0);

  /// Atomics act on the first word of `remote`, and store its earlier value in `result`.
  void post_fetch_add(RegisteredSpan result, const RemoteMemory& remote, std::uint64_t addend,
                      std::uint64_t id = 0);
  void post_compare_swap(RegisteredSpan result, const RemoteMemory& remote, std::uint64_t expected,
                         std::uint64_t desired, std::uint64_t id = 0);

  /// Posts any other request. The caller sets the opcode, its operands and send_flags.
  void post(ibv_send_wr& request, RegisteredSpan local, std::uint64_t id = 0) {
    ibv_sge element;
    detail::attach(request, element, local);
    request.wr_id = id;
    request.next = nullptr;
    request.send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* failed;
    sends_.post("ibv_post_send", [&] { return ibv_post_send(pair_.get(), &request, &failed); });
  }

  /// A poll returns the part of `completions` that it filled. See check_completion.
  std::span<ibv_wc> poll_sends(std::span<ibv_wc> completions) { return sends_.poll(completions); }
  std::span<ibv_wc> poll_receives(std::span<ibv_wc> completions) {
    return receives_.poll(completions);
  }

  [[nodiscard]] std::uint32_t send_room() const noexcept { return sends_.room(); }
  [[nodiscard]] std::uint32_t receive_room() const noexcept { return receives_.room(); }
  [[nodiscard]] std::uint32_t sends_outstanding() const noexcept { return sends_.outstanding(); }

  /// Makes the next completion wake channel(). Arm, poll both queues until empty, then sleep.
  void arm() const;

  [[nodiscard]] const ProtectionDomain& domain() const noexcept { return domain_; }
  [[nodiscard]] const CompletionChannel& channel() const noexcept { return channel_; }
  [[nodiscard]] const QueuePair& queue_pair() const noexcept { return pair_; }

 private:
  struct Free {
    void operator()(std::byte* bytes) const noexcept { std::free(bytes); }
  };

  // In the order of construction: the queue pair is destroyed before the memory that it may use.
  ProtectionDomain domain_;
  std::vector<std::unique_ptr<std::byte, Free>> allocations_;
  std::vector<MemoryRegion> regions_;
  CompletionChannel channel_;
  detail::CountedQueue sends_;
  detail::CountedQueue receives_;
  QueuePair pair_;
};

}  // namespace ibrelay
