#include "ibrelay/endpoint.hpp"

#include <endian.h>
#include <unistd.h>

#include <cstring>

namespace ibrelay {
namespace {

ibv_send_wr transfer_request(ibv_wr_opcode opcode, RegisteredSpan local,
                             const RemoteMemory& remote) {
  const RemoteMemory part = remote.subspan(0, local.size());
  return {.opcode = opcode, .wr = {.rdma = {.remote_addr = part.address(), .rkey = part.key()}}};
}

ibv_send_wr atomic_request(ibv_wr_opcode opcode, const RemoteMemory& remote, std::uint64_t operand,
                           std::uint64_t desired) {
  const RemoteMemory word = remote.word();
  return {.opcode = opcode,
          .wr = {.atomic = {.remote_addr = word.address(),
                            .compare_add = operand,
                            .swap = desired,
                            .rkey = word.key()}}};
}

}  // namespace

Endpoint::Endpoint(ibv_context* context, QueueDepths depths, ibv_qp_type type)
    : domain_(context),
      channel_(context),
      sends_(channel_, depths.send),
      receives_(channel_, type == IBV_QPT_XRC_SEND ? 0 : depths.receive),
      pair_(domain_, {.send_cq = sends_.get(),
                      .recv_cq = type == IBV_QPT_XRC_SEND ? nullptr : receives_.get(),
                      .cap = {.max_send_wr = sends_.room(),
                              .max_recv_wr = receives_.room(),
                              .max_send_sge = 1,
                              .max_recv_sge = type == IBV_QPT_XRC_SEND ? 0U : 1U},
                      .qp_type = type}) {}

RegisteredSpan Endpoint::allocate(std::size_t size, unsigned access) {
  if (size == 0) return {};
  void* memory = nullptr;
  if (const int code = posix_memalign(&memory, static_cast<std::size_t>(getpagesize()), size)) {
    throw Error("posix_memalign", code, "ask for less memory");
  }
  std::unique_ptr<std::byte, Free> bytes(static_cast<std::byte*>(memory));
  allocations_.reserve(allocations_.size() + 1);
  const RegisteredSpan registered = register_memory({bytes.get(), size}, access);
  std::memset(memory, 0, size);
  allocations_.push_back(std::move(bytes));
  return registered;
}

RegisteredSpan Endpoint::register_memory(std::span<std::byte> bytes, unsigned access) {
  if (bytes.empty()) return {};
  return RegisteredSpan(regions_.emplace_back(domain_, bytes, access | IBV_ACCESS_LOCAL_WRITE));
}

void Endpoint::post_read(RegisteredSpan local, const RemoteMemory& remote, std::uint64_t id) {
  ibv_send_wr request = transfer_request(IBV_WR_RDMA_READ, local, remote);
  post(request, local, id);
}

void Endpoint::post_write(RegisteredSpan local, const RemoteMemory& remote, std::uint64_t id) {
  ibv_send_wr request = transfer_request(IBV_WR_RDMA_WRITE, local, remote);
  post(request, local, id);
}

void Endpoint::post_write_and_notify(RegisteredSpan local, const RemoteMemory& remote,
                                     std::uint32_t tag, std::uint64_t id) {
  ibv_send_wr request = transfer_request(IBV_WR_RDMA_WRITE_WITH_IMM, local, remote);
  request.imm_data = htobe32(tag);
  post(request, local, id);
}

void Endpoint::post_fetch_add(RegisteredSpan result, const RemoteMemory& remote,
                              std::uint64_t addend, std::uint64_t id) {
  ibv_send_wr request = atomic_request(IBV_WR_ATOMIC_FETCH_AND_ADD, remote, addend, 0);
  post(request, result.first(sizeof(std::uint64_t)), id);
}

void Endpoint::post_compare_swap(RegisteredSpan result, const RemoteMemory& remote,
                                 std::uint64_t expected, std::uint64_t desired, std::uint64_t id) {
  ibv_send_wr request = atomic_request(IBV_WR_ATOMIC_CMP_AND_SWP, remote, expected, desired);
  post(request, result.first(sizeof(std::uint64_t)), id);
}

void Endpoint::arm() const {
  channel_.clear();
  sends_.arm();
  receives_.arm();
}

}  // namespace ibrelay
