#pragma once

#include "datapath/circuit.hpp"
#include "datapath/tunnel/tunnel_lane.hpp"

namespace ibrelay::datapath {

/// Joins the QPs of two programs, with a lane each way. On each side, qp() faces the program's own
/// QP and only sends, and companion() faces its companion. No peer has a key to any of the memory.
class TunnelCircuit final : public Circuit {
 public:
  struct Shape {
    /// Descriptors that the relay holds for each side, and the size of the largest.
    PerSide<std::uint32_t> windows;
    PerSide<std::uint32_t> slot_sizes;
    /// For each direction.
    std::uint32_t staging_size;
    std::uint32_t max_message_size;
  };
  /// A larger staging area, for messages that must arrive whole.
  struct Loan {
    os::Pages pages;
    PerSide<MemoryRegion> regions;
  };

  static Footprint footprint(const Shape& shape);
  static Depths companion_depths(std::uint32_t window) {
    return {TunnelLane::near_depth(window), window};
  }

  TunnelCircuit(std::uint64_t connection, PerSide<End> ends, const Shape& shape)
      : Circuit(connection, std::move(ends)), shape_(shape) {}
  /// The QPs must go before the loans that they may be using.
  ~TunnelCircuit() override { TunnelCircuit::dismantle(); }

  void allocate() override;
  void assemble() override;
  void dismantle() override;

  // These two are slow, and belong to the thread that allocates. The first throws Error.
  void make_loan(Side from, std::size_t size);
  void free_loan(Side from) { loans_[from].reset(); }
  /// Hands a loan that has been made to its lane.
  void lend(Side from);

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
  Shape shape_;
  PerSide<TunnelLane::Wiring> wirings_{};
  PerSide<std::unique_ptr<Loan>> loans_;
  PerSide<QueuePair> companions_;
  PerSide<TunnelLane*> lanes_{};
};

}  // namespace ibrelay::datapath
