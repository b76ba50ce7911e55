#pragma once

#include "datapath/two_lane_circuit.hpp"

namespace ibrelay::datapath {

class Lane;

/// Two reliable QPs with a lane each way.
class MessageCircuit final : public TwoLaneCircuit {
 public:
  using TwoLaneCircuit::TwoLaneCircuit;

  void assemble() override;
  [[nodiscard]] const Traffic& traffic(Side from) const override;

 private:
  PerSide<const Lane*> lanes_{};
};

}  // namespace ibrelay::datapath
