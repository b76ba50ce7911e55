#pragma once

#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

/// A circuit of two lanes, each on the worker of the port where its messages arrive.
class TwoLaneCircuit : public Circuit {
 public:
  struct Shape {
    std::uint32_t window;
    std::uint32_t slot_size;
    std::uint32_t inline_size = 0;
    /// A lane has only this many slots until it leases its whole window.
    std::uint32_t min_window = UINT32_MAX;

    [[nodiscard]] std::uint32_t own_slots() const { return std::min(window, min_window); }
  };

  TwoLaneCircuit(std::uint64_t connection, PerSide<End> ends, Shape shape)
      : Circuit(connection, std::move(ends)), shape_(shape) {}

  /// The send queue has room for every slot, and for one probe.
  static Depths depths_for(std::uint32_t window, std::uint32_t inline_size = 0) {
    return {window + 1, window, inline_size};
  }
  static Footprint footprint(Shape shape);

  void allocate() override;
  [[nodiscard]] std::uint32_t window(Side /*from*/) const override { return shape_.window; }

 protected:
  struct Wiring {
    PerSide<Leg> legs;
    /// These two are indexed by the side that a lane receives from.
    PerSide<Task::Cqs> cqs;
    PerSide<Slots> slots;
  };

  [[nodiscard]] const Shape& shape() const { return shape_; }
  Wiring wire(ibv_qp_type type);

 private:
  Shape shape_;
  PerSide<Slots> slots_;
};

}  // namespace ibrelay::worker
