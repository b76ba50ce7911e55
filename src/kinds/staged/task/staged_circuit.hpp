#pragma once

#include "kinds/staged/task/staged_connection.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

/// A circuit of one staged connection, on the worker of the client's port.
class StagedCircuit final : public Circuit {
 public:
  /// The adapter must outlive the task. The task leases any staging that it needs beyond
  /// `own_staging`.
  StagedCircuit(std::uint64_t connection, PerSide<End> ends, const protocols::Shape& shape,
                protocols::Adapter& adapter, StagedConnection::Observer& observer,
                std::uint64_t own_staging)
      : Circuit(connection, std::move(ends)),
        shape_(shape),
        adapter_(adapter),
        own_staging_(std::min(own_staging, shape.staging_size)),
        wiring_{.observer = &observer} {}

  static Footprint footprint(const protocols::Shape& shape, std::uint64_t own_staging);

  void allocate() override;
  void assemble() override;
  // These call the task's functions of the same names.
  void open_client() const {
    invoke(Side::client, [task = task_] { task->open_client(); });
  }
  void refuse_client() const {
    invoke(Side::client, [task = task_] { task->refuse_client(); });
  }

  [[nodiscard]] bool client_repeats_requests() const override { return true; }
  [[nodiscard]] const Traffic& traffic(Side from) const override { return task_->traffic(from); }
  [[nodiscard]] const StagingCounters* staging(Side from) const override {
    return from == Side::client ? &task_->staging() : nullptr;
  }
  [[nodiscard]] const CommandCounters* commands() const override { return &task_->commands(); }
  [[nodiscard]] Backlog backlog(os::TimePoint now) const override { return task_->backlog(now); }
  [[nodiscard]] std::uint32_t window(Side from) const override { return wiring_.slots[from].count; }

 private:
  [[nodiscard]] unsigned server_access() const override { return served_access; }

  protocols::Shape shape_;
  protocols::Adapter& adapter_;
  std::uint64_t own_staging_;
  StagedConnection::Wiring wiring_;
  StagedConnection* task_ = nullptr;
};

}  // namespace ibrelay::worker
