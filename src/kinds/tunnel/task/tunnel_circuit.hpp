#pragma once

#include "kinds/tunnel/task/tunnel_lane.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

/// Joins the QPs of two programs, with a lane each way. On each side, qp() faces the program's own
/// QP, and only sends. The circuit has no buffers, since its lanes use those of their companions.
class TunnelCircuit final : public Circuit {
 public:
  struct Shape {
    /// The most requests that the relay holds for each side.
    PerSide<std::uint32_t> windows;
    std::uint32_t max_message_size;
  };

  /// The bytes of the two QPs and the two lanes.
  static std::uint64_t queue_bytes(const Shape& shape);

  /// Both ends must have the same worker.
  TunnelCircuit(std::uint64_t connection, PerSide<End> ends, const SharedDomains& domains,
                const Shape& shape, TunnelLane::Observer& observer)
      : Circuit(connection, std::move(ends)), shape_(shape), observer_(observer) {
    use_domains(domains);
  }

  void allocate() override {}
  void assemble() override;

  // These run TunnelLane's operations of the same names.
  void write_secret(Side to, const TunnelLane::Proof& proof) const {
    invoke(opposite(to), [lane = lanes_[opposite(to)], proof] { lane->write_secret(proof); });
  }
  void restart_far_queue(Side to) const {
    invoke(
        opposite(to), [lane = lanes_[opposite(to)]] { lane->restart_far_queue(); },
        /*polls_first=*/true);
  }
  void open(Side from, CompanionTask& companion, const TunnelLane::Source& source) const {
    invoke(from, [lane = lanes_[from], &companion, source] { lane->open(companion, source); });
  }
  void close_near_side(Side from) const {
    invoke(
        from, [lane = lanes_[from]] { lane->close_near_side(); }, /*polls_first=*/true);
  }
  [[nodiscard]] std::uint64_t lease_uses(Side from) const {
    return lanes_[from]->lease_uses().get();
  }

  /// A program's completion comes only once the far end has its request.
  [[nodiscard]] bool confirms_end_to_end() const override { return true; }
  [[nodiscard]] const Traffic& traffic(Side from) const override { return lanes_[from]->traffic(); }
  [[nodiscard]] const StagingCounters* staging(Side from) const override {
    return &lanes_[from]->staging();
  }
  [[nodiscard]] std::uint32_t window(Side from) const override { return shape_.windows[from]; }

 private:
  [[nodiscard]] Ordering lease_ordering() const override { return Ordering::strict; }

  Shape shape_;
  TunnelLane::Observer& observer_;
  PerSide<TunnelLane*> lanes_{};
};

}  // namespace ibrelay::worker
