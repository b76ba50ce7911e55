#pragma once

#include "kinds/messages/task/lane.hpp"
#include "worker/circuit/two_lane_circuit.hpp"

namespace ibrelay::worker {

/// Two reliable QPs with a lane each way.
class MessageCircuit final : public TwoLaneCircuit {
 public:
  MessageCircuit(std::uint64_t connection, PerSide<End> ends, Shape shape, Lane::Observer& observer)
      : TwoLaneCircuit(connection, std::move(ends), shape), observer_(observer) {}

  /// What each lane leases when it is busy. Zero if it has its whole window from the start.
  static std::uint64_t largest_lease(Shape shape);

  void assemble() override;
  // These call the functions of the same names on both lanes, and each lane answers.
  void stop_leg(Side ended) const;
  void drain_leg(Side ended) const;
  [[nodiscard]] std::uint32_t window(Side from) const override;
  [[nodiscard]] const Traffic& traffic(Side from) const override;

 private:
  Lane::Observer& observer_;
  PerSide<Lane*> lanes_{};
};

}  // namespace ibrelay::worker
