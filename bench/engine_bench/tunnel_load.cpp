#include <cmath>
#include <map>

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "kinds/tunnel/task/companion_circuit.hpp"
#include "kinds/tunnel/task/tunnel_circuit.hpp"

namespace ibrelay::bench {
namespace {

using worker::Side;

constexpr std::uint32_t window = 128;

/// What all the pairs share. They join every process on one side to every process on the other, as
/// those of an MPI job do, and each process has one companion for each worker.
struct Job final : worker::TunnelLane::Observer {
  struct Process {
    std::unique_ptr<worker::CompanionCircuit> companion;
    std::uint32_t lanes = 0;
  };

  void on_secret_posted(Side /*to*/) override {}
  void on_opened(Side /*from*/) override {}
  void on_stopped(const worker::TunnelLane::Stopped& /*stop*/) override {}
  void on_near_side_closed(Side /*from*/, std::uint32_t /*completed*/) override {}

  worker::SharedDomains domains;
  std::map<std::tuple<const void*, Side, std::uint64_t>, Process> processes;
};

std::shared_ptr<Job> job_on(const Ends& ends) {
  static std::weak_ptr<Job> current;
  std::shared_ptr<Job> job = current.lock();
  if (job) return job;
  current = job = std::make_shared<Job>();
  for (const Side side : worker::both_sides) {
    job->domains[side] = std::make_shared<ProtectionDomain>(ends[side].device->context.get());
  }
  return job;
}

/// One program's QP. The card moves no payload.
class Requester final : public device::Peer {
 public:
  bool speak(std::byte* message) override {
    // Its send queue is as deep as the window.
    if (posted == allowed) allowed = static_cast<std::uint32_t>(traffic->granted.get());
    if (posted == allowed) return false;
    const bool is_signalled = (++posted & signal_mask) == 0;
    auto* const descriptor = new (message)
        wire::Descriptor{.opcode = opcode,
                         .flags = is_signalled ? wire::Descriptor::signalled : std::uint8_t{0},
                         .segment_count = segments,
                         .length = size,
                         .lane = lane,
                         .number = posted - 1};
    if (segments != 0) new (descriptor + 1) wire::Segment{.length = size};
    return true;
  }
  void hear(const ibv_send_wr& /*request*/) override {}

  /// A write of up to 256 bytes is inline, and one of up to 8 KiB follows its segment.
  [[nodiscard]] std::uint32_t message_size() const {
    const bool has_payload = opcode == IBV_WR_RDMA_WRITE && size <= 8192;
    return static_cast<std::uint32_t>(sizeof(wire::Descriptor) + segments * sizeof(wire::Segment)) +
           (has_payload ? size : 0);
  }

  const worker::Traffic* traffic = nullptr;
  std::uint32_t allowed = 0;
  std::uint32_t posted = 0;
  std::uint32_t lane = 0;
  std::uint32_t size = 0;
  std::uint32_t signal_mask = 0;
  std::uint8_t opcode = 0;
  std::uint8_t segments = 0;
};

class TunnelLoad final : public Load {
 public:
  TunnelLoad(std::uint64_t id, const Ends& ends, const Options& options)
      : job_(job_on(ends)), circuit_(id, ends, job_->domains, {{window, window}, 1 << 20}, *job_) {
    const auto ranks = static_cast<std::uint64_t>(
        std::ceil(std::sqrt(static_cast<double>(options.connections + options.idle))));
    const worker::PerSide<std::uint64_t> rank{id / ranks, id % ranks};
    for (const Side side : worker::both_sides) {
      Job::Process& process = job_->processes[{ends[side].handle, side, rank[side]}];
      if (!process.companion) process.companion = make_companion(id, ends, side);
      companions_[side] = process.companion.get();
      requesters_[side].lane = process.lanes++;
      requesters_[side].size = options.size;
      const bool reads = options.tunnelled == Transfer::read;
      requesters_[side].opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
      requesters_[side].segments = reads || options.size > 256 ? 1 : 0;
      requesters_[side].signal_mask = options.tunnel.value_or(1) - 1;
    }
  }

  worker::Circuit& circuit() override { return circuit_; }

  std::size_t open() override {
    for (const Side side : worker::both_sides) {
      circuit_.open(
          side, companions_[side]->task(),
          {requesters_[side].lane, {.slot_count = window, .slot_size = wire::smallest_slot}});
    }
    // Each side has that command, and may have one that starts its companion.
    return 4;
  }

  void start() override {
    for (const Side side : worker::both_sides) {
      ibv_qp* const near_qp = companions_[side]->near_qp().get();
      requesters_[side].traffic = &circuit_.traffic(side);
      device::feed({.qp = far_qp(side),
                    .size = requesters_[side].message_size(),
                    .peer = &requesters_[side],
                    .causes = {far_qp(side), near_qp},
                    .poller = circuit_.end(side).handle,
                    .arrives_on = near_qp});
    }
  }

  void stop() override {
    for (const Side side : worker::both_sides) device::stop_feeding(far_qp(side));
  }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::client).confirmed.get() +
           circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    return std::ranges::all_of(worker::both_sides, [this](Side from) {
      const std::uint64_t brought = device::received_on(far_qp(from)).requests;
      const device::Tally posted = device::sent_on(far_qp(from));
      const bool was_acknowledged =
          device::sent_on(companions_[from]->near_qp().get()).requests != 0;
      // The relay splits a long transfer.
      return posted.requests >= brought && posted.bytes == brought * requesters_[from].size &&
             (was_acknowledged || brought <= requesters_[from].signal_mask) &&
             circuit_.traffic(from).confirmed.get() == brought;
    });
  }

 private:
  [[nodiscard]] ibv_qp* far_qp(Side from) const { return circuit_.qp(opposite(from)).get(); }

  std::unique_ptr<worker::CompanionCircuit> make_companion(std::uint64_t id, const Ends& ends,
                                                           Side from) const {
    auto companion = std::make_unique<worker::CompanionCircuit>(
        id, ends, job_->domains, worker::CompanionCircuit::Shape{from, window, 512 << 10}, [] {});
    companion->allocate();
    companion->assemble();
    make_ready(*companion);
    companion->order(worker::Step::start);
    return companion;
  }

  std::shared_ptr<Job> job_;
  worker::TunnelCircuit circuit_;
  worker::PerSide<worker::CompanionCircuit*> companions_{};
  worker::PerSide<Requester> requesters_;
};

}  // namespace

std::unique_ptr<Load> make_tunnel_load(std::uint64_t id, const Ends& ends, const Options& options) {
  return std::make_unique<TunnelLoad>(id, ends, options);
}

}  // namespace ibrelay::bench
