#pragma once

#include "kinds/tunnel/task/tunnel_lane.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

/// Joins the QPs of two programs, with a lane each way. On each side, qp() faces the program's own
/// QP and only sends, and companion() faces its companion. The only memory with a remote key is
/// a secret for each side, which its host reads to prove that it controls its QP.
class TunnelCircuit final : public Circuit {
 public:
  struct Shape {
    /// Descriptors that the relay holds for each side, and the size of the largest.
    PerSide<std::uint32_t> windows;
    PerSide<std::uint32_t> slot_sizes;
    /// The size of each direction's staging.
    std::uint32_t staging_size;
    std::uint32_t max_message_size;
  };
  /// Where a peer finds a wire::Secret, and its value.
  struct ExposedSecret {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
    std::uint64_t value = 0;
  };

  static Footprint footprint(const Shape& shape);
  static Depths companion_depths(std::uint32_t window) {
    return {TunnelLane::near_depth(window), window};
  }

  TunnelCircuit(std::uint64_t connection, PerSide<End> ends, const Shape& shape,
                std::function<void(const TunnelLane::Stopped&)> on_stopped)
      : Circuit(connection, std::move(ends)), shape_(shape), on_stopped_(std::move(on_stopped)) {}
  /// The companions must go before the memory and the domains that they use.
  ~TunnelCircuit() override { TunnelCircuit::dismantle(); }

  void allocate() override;
  void assemble() override;
  void dismantle() override;
  /// Opens one direction. Each program's QP becomes ready to send in its own time.
  void open(Side from) const {
    invoke(from, [lane = lanes_[from]] { lane->on_step(Step::open); });
  }
  [[nodiscard]] std::uint64_t lease_uses(Side from) const {
    return lanes_[from]->lease_uses().get();
  }

  [[nodiscard]] const ExposedSecret& secret(Side side) const { return secrets_[side]; }
  [[nodiscard]] const QueuePair& companion(Side side) const { return companions_[side]; }
  [[nodiscard]] const QueuePair& receiving_qp(Side from) const override { return companion(from); }
  [[nodiscard]] std::vector<const QueuePair*> all_qps() const override;
  [[nodiscard]] Side side_of(const ibv_qp* qp) const override;
  /// A program's completion comes only once the far end has its request.
  [[nodiscard]] bool confirms_end_to_end() const override { return true; }
  [[nodiscard]] const Traffic& traffic(Side from) const override { return lanes_[from]->traffic(); }
  [[nodiscard]] const StagingCounters* staging(Side from) const override {
    return &lanes_[from]->staging();
  }
  [[nodiscard]] std::uint32_t window(Side from) const override { return shape_.windows[from]; }

 private:
  [[nodiscard]] Ordering lease_ordering() const override { return Ordering::strict; }
  void expose_secret(Side side, std::span<std::byte> bytes);

  Shape shape_;
  std::function<void(const TunnelLane::Stopped&)> on_stopped_;
  PerSide<TunnelLane::Wiring> wirings_{};
  PerSide<ExposedSecret> secrets_;
  PerSide<QueuePair> companions_;
  PerSide<TunnelLane*> lanes_{};
};

}  // namespace ibrelay::worker
