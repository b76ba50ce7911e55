#pragma once

#include "worker/circuit/two_lane_circuit.hpp"

namespace ibrelay::worker {

class Lane;

/// Two reliable QPs with a lane each way.
class MessageCircuit final : public TwoLaneCircuit {
 public:
  using TwoLaneCircuit::TwoLaneCircuit;

  /// What each lane borrows when it is busy. Zero if it has its whole window from the start.
  static std::uint64_t largest_loan(Shape shape);

  void assemble() override;
  [[nodiscard]] std::uint32_t window(Side from) const override;
  [[nodiscard]] const Traffic& traffic(Side from) const override;

 private:
  PerSide<const Lane*> lanes_{};
};

}  // namespace ibrelay::worker
