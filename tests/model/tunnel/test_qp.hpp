#pragma once

#include "support/catch.hpp"
#include "tunnel/world/program.hpp"

namespace ibrelay::model {

inline std::uint64_t some_seeds() { return GENERATE(range<std::uint64_t>(1, 5)); }

inline LinkLayers each_pair_of_link_layers() {
  return GENERATE(LinkLayers{false, false}, LinkLayers{true, true}, LinkLayers{true, false},
                  LinkLayers{false, true});
}

/// One QP of a program, in INIT, with its own CQ and memory.
class TestQp {
 public:
  static constexpr std::uint32_t qkey = 0x1111;
  static constexpr std::uint32_t depth = 16;

  struct Queues {
    std::uint32_t sends = depth;
    std::uint32_t completions = 2 * depth;
    bool signals_all = false;
    /// Another QP's CQ, to use in place of its own.
    ibv_cq* shared_cq = nullptr;
  };

  explicit TestQp(Program& program, ibv_qp_type type = IBV_QPT_RC, std::size_t size = 65536)
      : TestQp(program, Queues(), type, size) {}
  TestQp(Program& program, Queues queues, ibv_qp_type type = IBV_QPT_RC, std::size_t size = 65536)
      : memory(size), domain(program.context), program_(program) {
    region =
        program.reg_mr(domain.get(), memory.data(), size, IBV_ACCESS_LOCAL_WRITE | remote_access);
    cq = ibv_create_cq(program.context, static_cast<int>(queues.completions), nullptr, nullptr, 0);
    ibv_cq* const used = queues.shared_cq != nullptr ? queues.shared_cq : cq;
    ibv_qp_init_attr wanted{.send_cq = used,
                            .recv_cq = used,
                            .cap = {queues.sends, depth, std::min(queues.sends, 1U), 1},
                            .qp_type = type,
                            .sq_sig_all = queues.signals_all};
    qp = program.create_qp(domain.get(), &wanted);
    initialise();
  }
  TestQp(const TestQp&) = delete;
  ~TestQp() {
    program_.destroy_qp(qp);
    for (ibv_ah* address : addresses_) host::QueuePairs::destroy(address);
    program_.destroy_cq(cq);
    program_.dereg_mr(region);
  }

  void initialise() {
    const int kind = qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    REQUIRE(enter(IBV_QPS_INIT, {.qkey = qkey, .qp_access_flags = remote_access, .port_num = 1},
                  IBV_QP_PKEY_INDEX | IBV_QP_PORT | kind) == 0);
    if (qp->qp_type != IBV_QPT_UD) return;
    REQUIRE(enter(IBV_QPS_RTR) == 0);
    REQUIRE(enter(IBV_QPS_RTS, {}, IBV_QP_SQ_PSN) == 0);
  }
  int enter(ibv_qp_state state, ibv_qp_attr attributes = {}, int mask = 0) {
    attributes.qp_state = state;
    return program_.modify_qp(qp, attributes, mask | IBV_QP_STATE);
  }
  [[nodiscard]] ibv_qp_attr query() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    REQUIRE(program_.library.qps.query(qp, &attributes, IBV_QP_STATE, &unused) == 0);
    return attributes;
  }

  /// The path by which a peer reaches it, from what its own program is shown.
  [[nodiscard]] ibv_ah_attr path() const {
    ibv_port_attr port{};
    ibv_query_port(program_.context, 1, &port);
    if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) return {.dlid = port.lid, .port_num = 1};
    // UCX puts a UDP port in the LID.
    return {.grh = {.dgid = program_.gid(program_.context, gid_index), .sgid_index = gid_index},
            .dlid = 0xc001,
            .is_global = 1,
            .port_num = 1};
  }
  /// By default its retries take 0.5 s, and it waits for a receive for ever.
  void connect_to(const TestQp& peer, std::uint32_t psn = 0, wire::Retries retries = {14, 7, 7}) {
    const QpTransition receiving = wire::to_receive({peer.path()}, peer.qp->qp_num, 0, 4, 1);
    const QpTransition sending = wire::to_send(psn, 4, retries);
    REQUIRE(enter(IBV_QPS_RTR, receiving.attributes, receiving.mask) == 0);
    REQUIRE(enter(IBV_QPS_RTS, sending.attributes, sending.mask) == 0);
  }
  ibv_ah* address(ibv_ah_attr path) {
    return addresses_.emplace_back(program_.library.qps.create_address(domain.get(), &path));
  }

  /// Requests are numbered from 1, and work on the start of both memories.
  int post(ibv_wr_opcode opcode, std::uint32_t length, const TestQp& peer,
           unsigned flags = IBV_SEND_SIGNALED) {
    return post(
        {.opcode = opcode, .send_flags = flags, .wr = {.rdma = {peer.start(), peer.region->rkey}}},
        length);
  }
  int post(ibv_send_wr request, std::uint32_t length) {
    ibv_sge entry{start(), length, region->lkey};
    request.wr_id = ++posted_;
    request.sg_list = &entry;
    request.num_sge = 1;
    ibv_send_wr* refused = nullptr;
    const int code = ibv_post_send(qp, &request, &refused);
    REQUIRE(refused == (code != 0 ? &request : nullptr));
    return code;
  }
  void post_receive(std::uint32_t offset, std::uint32_t length) {
    ibv_sge entry{start() + offset, length, region->lkey};
    ibv_recv_wr request{.sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    REQUIRE(ibv_post_recv(qp, &request, &refused) == 0);
  }

  std::optional<ibv_wc> completion_within(Duration limit) const {
    ibv_wc completion{};
    const bool came =
        program_.world.eventually([&] { return ibv_poll_cq(cq, 1, &completion) == 1; }, limit);
    return came ? std::optional(completion) : std::nullopt;
  }
  [[nodiscard]] ibv_wc next() const {
    const std::optional<ibv_wc> completion = completion_within(120s);
    REQUIRE(completion);
    return completion.value_or(ibv_wc());
  }
  /// The number and status of the next completion.
  [[nodiscard]] std::pair<std::uint64_t, ibv_wc_status> outcome() const {
    const ibv_wc completion = next();
    return {completion.wr_id, completion.status};
  }

  std::vector<std::uint8_t> memory;
  ProtectionDomain domain;
  ibv_mr* region;
  ibv_cq* cq;
  ibv_qp* qp;
  /// On RoCE, the GID that the program gives to its peers.
  std::uint8_t gid_index = 1;

 private:
  static constexpr unsigned remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

  [[nodiscard]] std::uint64_t start() const {
    return reinterpret_cast<std::uintptr_t>(memory.data());
  }

  Program& program_;
  std::vector<ibv_ah*> addresses_;
  std::uint64_t posted_ = 0;
};

using Outcome = std::pair<std::uint64_t, ibv_wc_status>;

/// Connects two QPs, and returns the status of a write from the first.
inline ibv_wc_status connect_and_write(TestQp& from, TestQp& to) {
  from.connect_to(to);
  to.connect_to(from);
  REQUIRE(from.post(IBV_WR_RDMA_WRITE, 8, to) == 0);
  return from.next().status;
}

/// Sends a datagram, and returns whether it arrived.
inline bool delivers_datagram(TestQp& from, TestQp& to) {
  to.post_receive(0, 1000);
  ibv_ah* const address = from.address(to.path());
  REQUIRE(address != nullptr);
  REQUIRE(from.post({.opcode = IBV_WR_SEND, .wr = {.ud = {address, to.qp->qp_num, TestQp::qkey}}},
                    8) == 0);
  return to.completion_within(1s).has_value();
}

/// A program on each fabric, each with one QP.
struct Couple {
  explicit Couple(TunnelWorld& world, ibv_qp_type type = IBV_QPT_RC, std::size_t size = 65536)
      : near(world, world.clients[0]),
        far(world, world.servers[0]),
        client(near, type, size),
        server(far, type, size) {}

  Couple(TunnelWorld& world, const host::Settings& settings, ibv_qp_type type = IBV_QPT_RC)
      : near(world, world.clients[0], settings),
        far(world, world.servers[0], settings),
        client(near, type),
        server(far, type) {}

  void connect() {
    client.connect_to(server);
    server.connect_to(client);
  }
  /// Returns once a write has crossed, as the client's request number 1.
  void open() {
    connect();
    REQUIRE(client.post(IBV_WR_RDMA_WRITE, 8, server) == 0);
    REQUIRE(client.outcome() == Outcome(1, IBV_WC_SUCCESS));
    // That write does not wait for the server's companion, which may still be being built.
    near.world.run_for(20ms);
  }

  Program near;
  Program far;
  TestQp client;
  TestQp server;
};

}  // namespace ibrelay::model
