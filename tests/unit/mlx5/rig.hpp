#pragma once

#include <random>

#include "pretend_card/kernel.hpp"
#include "rdma/mlx5/queues.hpp"
#include "rdma/queues/verbs.hpp"
#include "support/catch.hpp"

namespace ibrelay::mlx5::testing {

inline constexpr std::uint32_t max_inline = 200;

inline Context open_pretend_device(const char* completion_size) {
  pretend_card::install_devices();
  setenv("MLX5_CQE_SIZE", completion_size, 1);
  // libmlx5 prints each error that it polls.
  setenv("MLX5_DEBUG_FILE", "/dev/null", 1);
  return Context(pretend_card::first_name);
}

/// One QP and its CQ on the real libmlx5, with the pretend card's side of their rings.
struct Rig {
  explicit Rig(const char* completion_size = "64", std::uint32_t depth = 8)
      : context(open_pretend_device(completion_size)),
        domain(context.get()),
        channel(context.get()),
        cq(context.get(), 31, channel.get()),
        qp(make_qp(depth)),
        rings(pretend_card::rings_of(qp.get())),
        card_cq(pretend_card::ring_of(cq.get())),
        card_sends(rings, pretend_card::identity_of(qp.get()), card_cq),
        card_receives(rings, pretend_card::identity_of(qp.get()), card_cq) {}

  [[nodiscard]] QueuePair make_qp(std::uint32_t depth) const {
    ibv_qp_init_attr_ex attributes{.send_cq = cq.get(),
                                   .recv_cq = cq.get(),
                                   .cap = {depth, depth, 1, 1, max_inline},
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = domain.get()};
    QueuePair made(create_qp(context.get(), attributes), "mlx5dv_create_qp");
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      made.modify({.qp_state = state}, IBV_QP_STATE);
    }
    return made;
  }

  [[nodiscard]] queues::Leg leg() const { return {qp.get(), 0x1234abcd}; }
  [[nodiscard]] std::span<std::uint8_t> send_bytes() const {
    return {static_cast<std::uint8_t*>(rings.sq.buf), std::size_t{rings.sq.wqe_cnt} * block_size};
  }
  [[nodiscard]] std::span<std::uint8_t> receive_bytes() const {
    return {static_cast<std::uint8_t*>(rings.rq.buf), std::size_t{rings.rq.wqe_cnt} * segment_size};
  }

  Context context;
  ProtectionDomain domain;
  CompletionChannel channel;
  CompletionQueue cq;
  QueuePair qp;
  mlx5dv_qp rings;
  pretend_card::CompletionRing card_cq;
  pretend_card::SendRing card_sends;
  pretend_card::ReceiveRing card_receives;
  queues::Scratch scratch;
};

/// Any request that a task posts.
struct AnyRequest {
  AnyRequest(std::mt19937_64& random, std::span<const std::uint8_t> payloads) {
    constexpr std::array opcodes{IBV_WR_SEND,
                                 IBV_WR_SEND_WITH_IMM,
                                 IBV_WR_SEND_WITH_INV,
                                 IBV_WR_RDMA_WRITE,
                                 IBV_WR_RDMA_WRITE_WITH_IMM,
                                 IBV_WR_RDMA_READ,
                                 IBV_WR_ATOMIC_CMP_AND_SWP,
                                 IBV_WR_ATOMIC_FETCH_AND_ADD};
    const auto word = [&random] { return static_cast<std::uint32_t>(random()); };
    request = {random(),
               opcodes[random() % opcodes.size()],
               {random(), word() >> (1 + random() % 31), word()},
               word() & (IBV_SEND_SIGNALED | IBV_SEND_SOLICITED),
               word(),
               random(),
               word()};
    compare_add = random();
    swap = random();
    if (is_atomic()) {
      request.buffer.length = sizeof(std::uint64_t);
    } else if (request.opcode != IBV_WR_RDMA_READ && random() % 3 == 0) {
      is_inline = true;
      request.buffer.length = word() % (max_inline + 1);
      request.buffer.addr =
          reinterpret_cast<std::uintptr_t>(&payloads[random() % (payloads.size() - max_inline)]);
    }
  }

  [[nodiscard]] bool is_atomic() const {
    return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
           request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  void add_to(auto& chain) const {
    if (is_atomic()) return chain.add_atomic(request, compare_add, swap);
    if (is_inline) return chain.add_inline(request);
    request.opcode == IBV_WR_SEND ? chain.send(request.id, request.buffer, request.flags)
                                  : chain.add(request);
  }

  queues::SendRequest request;
  std::uint64_t compare_add;
  std::uint64_t swap;
  bool is_inline = false;
};

inline std::vector<std::uint8_t> random_bytes(std::mt19937_64& random) {
  std::vector<std::uint8_t> bytes(4096);
  std::ranges::generate(bytes, [&random] { return static_cast<std::uint8_t>(random()); });
  return bytes;
}

}  // namespace ibrelay::mlx5::testing
