#include <deque>

#include "admin_requests.hpp"
#include "benchmarks.hpp"
#include "tunnel/world/program.hpp"

namespace ibrelay::bench {
namespace {

using worker::Side;

/// One process of a job. Its QPs share a CQ, as those of an MPI rank do.
class Rank {
 public:
  Rank(Rig& rig, Side side, std::size_t most_qps)
      : process_(
            rig.scheduler(), side == Side::client ? rig.clients[0] : rig.servers[0],
            {{model::address_of(side == Side::client ? model::front_address : model::back_address,
                                wire::default_port)},
             model::key_of('a')}) {
    require(process_.context != nullptr, "a process could not link to the relay");
    domain_ = ProtectionDomain(process_.context);
    cq_ = ibv_create_cq(process_.context, static_cast<int>(most_qps), nullptr, nullptr, 0);
    require(cq_ != nullptr, "a process could not create its CQ");
  }
  Rank(const Rank&) = delete;
  ~Rank() {
    destroy_qps();
    process_.destroy_cq(cq_);
  }

  /// Returns a new QP, in INIT.
  ibv_qp* add_qp() {
    ibv_qp_init_attr wanted{
        .send_cq = cq_, .recv_cq = cq_, .cap = {queue_depth, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    ibv_qp* const qp = process_.create_qp(domain_.get(), &wanted);
    require(qp != nullptr, "a process could not create a QP");
    qps_.push_back(qp);
    modify(qp, wire::to_init({own_path()}, IBV_ACCESS_REMOTE_WRITE));
    return qp;
  }

  /// Connects the QP, and posts an empty write, whose completion shows that its lane is open.
  void connect(ibv_qp* qp, Rank& peer, const ibv_qp& peer_qp) {
    modify(qp, wire::to_receive({peer.own_path()}, peer_qp.qp_num, 0, 1, 1));
    modify(qp, wire::to_send(0, 1, {14, 7, 7}));
    ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(qp, &request, &refused) == 0, "a write was refused");
  }

  std::size_t take_completions() {
    std::size_t count = 0;
    for (ibv_wc completion{}; ibv_poll_cq(cq_, 1, &completion) == 1; ++count) {
      require(completion.status == IBV_WC_SUCCESS, "a write failed");
    }
    return count;
  }

  void destroy_qps() {
    for (ibv_qp* const qp : std::exchange(qps_, {})) process_.destroy_qp(qp);
  }

 private:
  static constexpr std::uint32_t queue_depth = 16;
  static constexpr std::uint8_t gid_index = 1;

  /// The path by which a peer reaches this process.
  ibv_ah_attr own_path() {
    return {.grh = {.dgid = process_.gid(process_.context, gid_index), .sgid_index = gid_index},
            .is_global = 1,
            .port_num = 1};
  }

  void modify(ibv_qp* qp, const QpTransition& transition) {
    require(process_.modify_qp(qp, transition.attributes, transition.mask) == 0,
            "a QP could not be connected");
  }

  model::TunnelledProcess process_;
  ProtectionDomain domain_;
  ibv_cq* cq_ = nullptr;
  std::vector<ibv_qp*> qps_;
};

class TunnelOperations {
 public:
  TunnelOperations(std::size_t processes, std::size_t pairs)
      : processes_(processes), pairs_(pairs) {
    rig_.fabric.allow_early_reuse(host::internal_qp_context());
  }

  void measure() {
    rig_.route() = model::tunnel_route();
    Rig::Engine& engine = rig_.start_engine([this] { return rig_.config; });
    rig_.meter.report("start", 1);
    link();
    connect(engine, "connect");
    measure_views(rig_, engine, worker::both_sides.size(), pairs_);
    close(engine);
    connect(engine, "reconnect");
    measure_upgrade(
        rig_, engine, [this] { return rig_.config; }, 2 * processes_);
    measure_drain(rig_, engine, pairs_);
    require(rig_.fabric.take_violations().empty(), "the relay broke a rule of verbs");
  }

 private:
  void link() {
    for (const Side side : worker::both_sides) {
      while (ranks_[side].size() < processes_) {
        ranks_[side].emplace_back(rig_, side, pairs_ / processes_ + 1);
      }
    }
    rig_.settle();
    rig_.meter.report("link", 2 * processes_);
  }

  /// All pairs connect at once, as at the start of a job. Each process on one side takes those on
  /// the other in turn.
  void connect(Rig::Engine& engine, std::string_view name) {
    for (std::size_t index = 0; index < pairs_; ++index) {
      Rank& client = ranks_.client[index % processes_];
      Rank& server = ranks_.server[(index + index / processes_) % processes_];
      ibv_qp* const client_qp = client.add_qp();
      ibv_qp* const server_qp = server.add_qp();
      client.connect(client_qp, server, *server_qp);
      server.connect(server_qp, client, *client_qp);
    }
    const os::TimePoint deadline = rig_.scheduler().now() + std::chrono::minutes(1);
    for (std::size_t written = 0; written < 2 * pairs_;) {
      require(rig_.scheduler().now() < deadline, "not all pairs connected");
      rig_.settle();
      for_each_rank([&](Rank& rank) { written += rank.take_completions(); });
    }
    require(open_pairs(engine) == pairs_, "pairs ended");
    rig_.meter.report(name, pairs_);
  }

  void close(Rig::Engine& engine) {
    for_each_rank([](Rank& rank) { rank.destroy_qps(); });
    // A closing pair waits up to 2 s for its last acknowledgements.
    rig_.scheduler().run_for(std::chrono::seconds(3));
    require(open_pairs(engine) == 0, "pairs stayed open");
    rig_.meter.report("close", pairs_);
  }

  void for_each_rank(const std::function<void(Rank&)>& act) {
    for (const Side side : worker::both_sides) std::ranges::for_each(ranks_[side], act);
  }

  /// Both processes of a pair count it.
  static std::size_t open_pairs(Rig::Engine& engine) {
    std::size_t ends = 0;
    for (const auto& process : engine.relay.status(false).processes) ends += process.traffic.pairs;
    return ends / 2;
  }

  std::size_t processes_;
  std::size_t pairs_;
  Rig rig_{1};
  worker::PerSide<std::deque<Rank>> ranks_;
};

}  // namespace

void measure_tunnel(std::size_t processes, std::size_t pairs) {
  TunnelOperations(processes, pairs).measure();
}

}  // namespace ibrelay::bench
