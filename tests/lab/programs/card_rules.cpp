// Usage: card_rules DEVICE ACT
//
// Keeps or breaks one rule of the lab's emulated cards, on a QP that is connected to itself, and
// prints what it saw. All acts but overrun-cq need a ConnectX.

#include <endian.h>
#include <fmt/core.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <thread>

#include "ibrelay/verbs.hpp"

namespace {

using namespace ibrelay;
using namespace std::chrono_literals;

constexpr unsigned all_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::uint32_t depth = 8;

void check(int code, std::string_view call) {
  if (code != 0) throw Error(call, code);
}

struct Loopback {
  explicit Loopback(std::string_view device, int completions) : context(device) {
    queue = CompletionQueue(context.get(), completions);
    qp = QueuePair(domain, {.send_cq = queue.get(),
                            .recv_cq = queue.get(),
                            .cap = {depth, depth, 1, 1},
                            .qp_type = IBV_QPT_RC});
    qp.modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = all_rights, .port_num = 1},
              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  void connect() const {
    qp.modify({.qp_state = IBV_QPS_RTR,
               .path_mtu = IBV_MTU_1024,
               .dest_qp_num = qp->qp_num,
               .ah_attr = {.dlid = context.query_port(1).lid, .port_num = 1},
               .max_dest_rd_atomic = 3},
              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    qp.modify({.qp_state = IBV_QPS_RTS, .timeout = 14},
              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                  IBV_QP_MAX_QP_RD_ATOMIC);
  }

  [[nodiscard]] ibv_sge slot(std::size_t offset, std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(&memory[offset]), length, region->lkey};
  }

  void receive(std::uint64_t id, ibv_sge buffer) const {
    ibv_recv_wr request{.wr_id = id, .sg_list = &buffer, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(qp.get(), &request, &refused), "ibv_post_recv");
  }

  void send(ibv_sge buffer) const {
    ibv_send_wr request{.sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp.get(), &request, &refused), "ibv_post_send");
  }

  [[nodiscard]] ibv_wc completion() const {
    ibv_wc result{};
    while (ibv_poll_cq(queue.get(), 1, &result) == 0) std::this_thread::sleep_for(1ms);
    return result;
  }

  [[nodiscard]] mlx5dv_qp qp_rings() const {
    mlx5dv_qp rings{};
    mlx5dv_obj object{.qp = {qp.get(), &rings}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "mlx5dv_init_obj");
    return rings;
  }

  [[nodiscard]] mlx5dv_cq cq_ring() const {
    mlx5dv_cq ring{};
    mlx5dv_obj object{.cq = {queue.get(), &ring}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
    return ring;
  }

  /// Waits until the card has written that entry of the CQ, without polling it.
  void await_entry(std::size_t index) const {
    const volatile mlx5_cqe64& entry = static_cast<mlx5_cqe64*>(cq_ring().buf)[index];
    while (entry.op_own >> 4 == MLX5_CQE_INVALID) std::this_thread::sleep_for(1ms);
  }

  Context context;
  ProtectionDomain domain{context.get()};
  std::array<char, 256> memory{};
  MemoryRegion region{domain, std::as_writable_bytes(std::span(memory)), IBV_ACCESS_LOCAL_WRITE};
  CompletionQueue queue;
  QueuePair qp;
};

/// An empty write that is put in the send ring by hand. The defaults make a correct one.
struct RawWrite {
  std::uint16_t index = 0;
  std::uint8_t opcode = MLX5_OPCODE_RDMA_WRITE;
  std::uint8_t segments = 2;
  std::uint32_t record = 1;
  bool rings_doorbell = true;
};

/// The card judges some acts only after a while, so the case says when the program may end.
void wait_to_be_stopped() {
  fmt::print("waiting\n");
  std::fflush(stdout);
  poll(nullptr, 0, -1);
}

void post_raw(const Loopback& loop, const RawWrite& write) {
  loop.connect();
  const mlx5dv_qp rings = loop.qp_rings();
  auto* const control = static_cast<mlx5_wqe_ctrl_seg*>(rings.sq.buf);
  mlx5dv_set_ctrl_seg(control, write.index, write.opcode, 0, loop.qp->qp_num,
                      MLX5_WQE_CTRL_CQ_UPDATE, write.segments, 0, 0);
  std::atomic_ref(rings.dbrec[MLX5_SND_DBR]).store(htobe32(write.record));
  if (!write.rings_doorbell) return;
  std::uint64_t doorbell = 0;
  std::memcpy(&doorbell, control, sizeof(doorbell));
  std::atomic_ref(*static_cast<std::uint64_t*>(rings.bf.reg)).store(doorbell);
}

void print_status_of(const Loopback& loop, const RawWrite& write) {
  post_raw(loop, write);
  fmt::print("status: {}\n", ibv_wc_status_str(loop.completion().status));
}

void overrun_cq(const Loopback& loop) {
  for (std::uint32_t id = 0; id < depth; ++id) loop.receive(id, loop.slot(0, 1));
  loop.qp.fail();
  ibv_async_event event{};
  check(ibv_get_async_event(loop.context.get(), &event), "ibv_get_async_event");
  ibv_ack_async_event(&event);
  fmt::print("event: {}\n", ibv_event_type_str(event.event_type));
}

void overrun_sends(const Loopback& loop) {
  post_raw(loop, {.record = loop.qp_rings().sq.wqe_cnt + 1});
  wait_to_be_stopped();
}

void overrun_receives(const Loopback& loop) {
  loop.connect();
  const mlx5dv_qp rings = loop.qp_rings();
  rings.dbrec[MLX5_RCV_DBR] = htobe32(rings.rq.wqe_cnt + 1);
  loop.send(loop.slot(0, 1));
  wait_to_be_stopped();
}

void write_records(const Loopback& loop) {
  post_raw(loop, {.rings_doorbell = false});
  loop.cq_ring().dbrec[1] = htobe32(MLX5_CQ_DB_REQ_NOT);
}

void omit_doorbells(const Loopback& loop) {
  write_records(loop);
  wait_to_be_stopped();
}

void stop_before_doorbells(const Loopback& loop) {
  write_records(loop);
  std::raise(SIGSTOP);
  wait_to_be_stopped();
}

void print_rights(const Loopback& loop) {
  ibv_qp_attr now{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(loop.qp.get(), &now, IBV_QP_ACCESS_FLAGS, &initial), "ibv_query_qp");
  fmt::print("may be read: {}, depth: {}\n", (now.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0,
             now.max_dest_rd_atomic);
}

void query_rights(const Loopback& loop) {
  print_rights(loop);
  loop.connect();
  print_rights(loop);
}

void receive_small_and_large(Loopback& loop) {
  loop.connect();
  loop.memory[0] = 'x';
  std::size_t entry = 0;
  for (const std::uint32_t size : {32U, 33U}) {
    loop.memory[128] = '-';
    loop.receive(0, loop.slot(128, size));
    loop.send(loop.slot(0, size));
    loop.await_entry(entry++);
    const char before = loop.memory[128];
    check(loop.completion().status, "the receive");
    fmt::print("{} bytes: {} before the poll, {} after\n", size, before, loop.memory[128]);
  }
}

void resize_cq(const Loopback& loop) {
  loop.connect();
  const auto exchange = [&](std::uint64_t id) {
    loop.receive(id, loop.slot(128, 1));
    loop.send(loop.slot(0, 1));
  };
  exchange(0);
  loop.await_entry(0);
  check(ibv_resize_cq(loop.queue.get(), 2 * depth), "ibv_resize_cq");
  for (std::uint64_t id = 1; id < depth; ++id) exchange(id);
  fmt::print("received:");
  for (std::uint32_t count = 0; count < depth; ++count) fmt::print(" {}", loop.completion().wr_id);
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string_view, std::function<void(Loopback&)>> acts{
      {"write", [](auto& loop) { print_status_of(loop, {}); }},
      {"wrong-index", [](auto& loop) { print_status_of(loop, {.index = 1}); }},
      {"wrong-opcode", [](auto& loop) { print_status_of(loop, {.opcode = 0x77}); }},
      {"too-short", [](auto& loop) { print_status_of(loop, {.segments = 1}); }},
      {"too-long", [](auto& loop) { print_status_of(loop, {.segments = 5}); }},
      {"overrun-cq", overrun_cq},
      {"overrun-sends", overrun_sends},
      {"overrun-receives", overrun_receives},
      {"omit-doorbells", omit_doorbells},
      {"stop-before-doorbells", stop_before_doorbells},
      {"query-rights", query_rights},
      {"small-receive", receive_small_and_large},
      {"resize-cq", resize_cq},
  };
  if (argc != 3 || !acts.contains(argv[2])) throw std::invalid_argument("give DEVICE ACT");
  Loopback loop(argv[1], 3);
  acts.at(argv[2])(loop);
} catch (const std::exception& error) {
  fmt::print(stderr, "card_rules: {}\n", error.what());
  return 1;
}
