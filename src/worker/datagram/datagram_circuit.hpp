#pragma once

#include <optional>

#include <vector>
#include "worker/circuit/two_lane_circuit.hpp"
#include "worker/datagram/datagram_lane.hpp"

namespace ibrelay::worker {

/// Two unreliable-datagram QPs with a lane each way.
class DatagramCircuit final : public TwoLaneCircuit {
 public:
  static constexpr std::uint32_t largest_mtu = 4096;
  static constexpr std::uint32_t slot_size = grh_size + largest_mtu;
  static constexpr std::uint32_t default_window = 256;

  static Footprint footprint_for(std::uint32_t window) { return footprint({window, slot_size}); }

  DatagramCircuit(std::uint64_t connection, PerSide<End> ends, std::uint32_t window,
                  PerSide<DatagramLane::Rules> rules)
      : TwoLaneCircuit(connection, on_verbs(std::move(ends)), {window, slot_size}),
        rules_(std::move(rules)) {}
  ~DatagramCircuit() override { detach(); }

  /// Leaves the QPs ready to send, since they have no peer to wait for.
  void assemble() override;
  void dismantle() override;
  void destroy_tasks() override {
    Circuit::destroy_tasks();
    addresses_.clear();
  }

  /// Opens the lane that sends on this leg, or gives it another destination.
  void set_destination(Side to, ibv_ah_attr address, std::uint32_t qp_number, std::uint32_t qkey,
                       std::uint32_t path_mtu = largest_mtu);
  /// Tells an open lane that the port which it expects has another LID.
  void set_sender_lid(Side from, std::uint16_t lid);
  /// Makes this leg receive a multicast group that has been joined.
  void attach(Side side, const ibv_ah_attr& group);

  [[nodiscard]] bool obeys_rate_limits() const override { return false; }
  [[nodiscard]] const Traffic& traffic(Side from) const override { return lanes_[from]->traffic(); }
  [[nodiscard]] const Drops* drops(Side from) const override { return &lanes_[from]->drops(); }

 private:
  /// The direct path has no datagrams.
  static PerSide<End> on_verbs(PerSide<End> ends) {
    ends.client.path = ends.server.path = DataPath::verbs;
    return ends;
  }

  void detach() noexcept;

  PerSide<DatagramLane::Rules> rules_;

  PerSide<DatagramLane*> lanes_{};
  /// A handle stays when it is replaced, since sends may still be using it.
  std::vector<AddressHandle> addresses_;
  PerSide<std::optional<ibv_ah_attr>> groups_;
};

}  // namespace ibrelay::worker
