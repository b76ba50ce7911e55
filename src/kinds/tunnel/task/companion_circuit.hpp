#pragma once

#include "kinds/tunnel/task/companion_task.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

/// The relay's end of a host's companion: one near QP, and the memory that its lanes share. That
/// memory is registered on both devices, with no remote key.
class CompanionCircuit final : public Circuit {
 public:
  struct Shape {
    Side from;
    std::uint32_t window;
    std::uint32_t staging_size;
    bool acknowledges_each = false;
  };

  static Footprint footprint(const Shape& shape);
  static Depths depths(std::uint32_t window) {
    return {CompanionTask::send_depth(window), CompanionTask::slot_count(window)};
  }

  /// `domains` must be those of the lanes' circuits.
  CompanionCircuit(std::uint64_t connection, PerSide<End> ends, const SharedDomains& domains,
                   const Shape& shape, std::function<void()> on_shortage)
      : Circuit(connection, std::move(ends)), shape_(shape), on_shortage_(std::move(on_shortage)) {
    use_domains(domains);
  }

  void allocate() override;
  void assemble() override;
  void shut_down() const {
    fail_qps();
    invoke(shape_.from, [task = task_] { task->shut_down(); });
  }
  void relieve() const {
    invoke(shape_.from, [task = task_] { task->relieve(); });
  }

  [[nodiscard]] CompanionTask& task() const { return *task_; }
  [[nodiscard]] const QueuePair& near_qp() const { return qp(shape_.from); }
  // The pairs obey the rate limits, and count the traffic.
  [[nodiscard]] bool obeys_rate_limits() const override { return false; }
  [[nodiscard]] const Traffic& traffic(Side /*from*/) const override { return no_traffic_; }
  [[nodiscard]] std::uint32_t window(Side /*from*/) const override { return 0; }

 private:
  Shape shape_;
  std::function<void()> on_shortage_;
  std::span<std::byte> bytes_;
  CompanionTask* task_ = nullptr;
  Traffic no_traffic_;
};

}  // namespace ibrelay::worker
