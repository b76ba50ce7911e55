#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/os/pages.hpp"
#include "ibrelay/cm.hpp"
#include "worker/common/command_counters.hpp"
#include "worker/common/drops.hpp"
#include "worker/common/footprint.hpp"
#include "worker/common/registered_memory.hpp"
#include "worker/worker_handle.hpp"

namespace ibrelay::worker {

/// Where one leg meets the relay, and the worker for what arrives there.
struct End {
  std::shared_ptr<Device> device;
  WorkerHandle* handle = nullptr;
  /// Takes a new QP to INIT, where it can be given receives.
  QpTransition init;
  DataPath path = DataPath::verbs;
};

/// Protection domains that several circuits use. The server's is null if both legs have one device.
using SharedDomains = PerSide<std::shared_ptr<const ProtectionDomain>>;

/// All that the data path holds for one connection: memory, two QPs and the tasks that use them.
/// Its life is allocate, assemble, the steps of commands.hpp, dismantle, and destruction. The first
/// and last are slow, and may run on any thread; the rest belong to the control thread.
class Circuit {
 public:
  Circuit(std::uint64_t connection, PerSide<End> ends)
      : connection_(connection), ends_(std::move(ends)) {}
  Circuit(const Circuit&) = delete;
  Circuit& operator=(const Circuit&) = delete;
  virtual ~Circuit() = default;

  /// Maps and registers the memory.
  virtual void allocate() = 0;
  /// Reserves CQ entries, and makes the QPs and tasks.
  virtual void assemble() = 0;
  /// Sends a step to every task. Returns the number of tasks.
  std::size_t order(Step step) const;
  /// Sends a command about its lease to the task that receives from this side.
  void order(Side from, LeaseCommand::Kind kind) const;
  /// Gives each task the class for its worker, which may be null.
  void set_rate_classes(const std::function<std::shared_ptr<RateClass>(const Worker&)>& on) const;
  [[nodiscard]] virtual bool obeys_rate_limits() const { return true; }
  /// The sum of one counter over the tasks.
  [[nodiscard]] std::uint64_t throttled(Counter ThrottleCounters::*counter) const;
  /// Stops both legs now, whatever is in flight.
  void fail_qps() const;
  /// Destroys the tasks and QPs, and releases their CQ entries.
  virtual void dismantle();
  /// In place of dismantle(), for a circuit whose QPs must outlive its tasks and memory.
  virtual void destroy_tasks() { tasks_ = {}; }
  void free_memory();
  /// Maps and registers fresh pages for a lease. This and its opposite are as slow as allocate().
  void map_lease(Side from, std::size_t size);
  void free_lease(Side from);
  /// Destroys all that the circuit holds on this device. It may be called only after free_memory().
  void release_device(const std::string& device);

  /// The connection that owns a QP which a device event names.
  static std::uint64_t connection_of(const ibv_qp* qp) {
    return *static_cast<const std::uint64_t*>(qp->qp_context);
  }

  [[nodiscard]] virtual Side side_of(const ibv_qp* qp) const {
    return qp == qps_.client.get() ? Side::client : Side::server;
  }

  /// Whether a sender learns of every request that was not delivered, so that none is lost.
  [[nodiscard]] virtual bool confirms_end_to_end() const { return false; }
  /// Whether the client repeats its unanswered requests on its next connection, so that those left
  /// at an orderly close are no loss.
  [[nodiscard]] virtual bool client_repeats_requests() const { return false; }
  /// This accessor and those below it need an assembled circuit.
  [[nodiscard]] virtual const Traffic& traffic(Side from) const = 0;
  [[nodiscard]] virtual const StagingCounters* staging(Side /*from*/) const { return nullptr; }
  [[nodiscard]] virtual const CommandCounters* commands() const { return nullptr; }
  [[nodiscard]] virtual Backlog backlog(os::TimePoint /*now*/) const { return {}; }
  [[nodiscard]] virtual const Drops* drops(Side /*from*/) const { return nullptr; }
  [[nodiscard]] virtual std::uint32_t window(Side from) const = 0;
  [[nodiscard]] const QueuePair& qp(Side side) const { return qps_[side]; }
  /// The QP whose receives are this side's credits.
  [[nodiscard]] virtual const QueuePair& receiving_qp(Side from) const { return qps_[from]; }
  [[nodiscard]] virtual std::vector<const QueuePair*> all_qps() const {
    return {&qps_.server, &qps_.client};
  }
  [[nodiscard]] const End& end(Side side) const { return ends_[side]; }

 protected:
  /// Relaxed ordering is safe for bytes that nothing reads before a completion says so. Devices and
  /// kernels that lack it ignore the flag.
  enum class Ordering : std::uint32_t { strict = 0, relaxed = IBV_ACCESS_RELAXED_ORDERING };

  [[nodiscard]] std::uint64_t connection() const { return connection_; }
  [[nodiscard]] const ProtectionDomain& domain(Side side) const;

  static constexpr unsigned served_access =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  /// How the server's leg may use leased memory.
  [[nodiscard]] virtual unsigned server_access() const { return IBV_ACCESS_LOCAL_WRITE; }
  [[nodiscard]] virtual Ordering lease_ordering() const { return Ordering::relaxed; }
  std::span<std::byte> map(std::size_t size);
  /// Gives each leg a protection domain, or both the same one if they share a device and may.
  void make_domains(bool may_share);
  void use_domains(const SharedDomains& domains) { domains_ = domains; }
  const MemoryRegion& register_on(Side side, std::span<std::byte> bytes, unsigned access,
                                  Ordering ordering = Ordering::relaxed);
  /// Registers the buffers that one leg's QP sends from and receives into, with no remote access.
  void register_locally(Side side, std::span<std::byte> bytes,
                        Ordering ordering = Ordering::relaxed);

  [[nodiscard]] std::uint32_t lkey(Side side) const { return lkeys_[side]; }

  /// Reserves entries on one leg's device, in a CQ of the worker of `worker_side`.
  const Cq* reserve(Side worker_side, Side device_side, std::uint32_t entries);
  /// Makes a QP on one leg's device, in INIT. make_qp() also keeps it, as that leg's.
  QueuePair create_qp(Side side, ibv_qp_type type, const Cq& sends, const Cq& receives,
                      Depths depths);
  [[nodiscard]] Leg leg_of(Side side, const QueuePair& qp) const {
    return {qp.get(), lkeys_[side], ends_[side].path};
  }
  Leg make_qp(Side side, ibv_qp_type type, const Cq& sends, const Cq& receives, Depths depths);

  /// Runs one of a task's own operations on its worker, which is that of `from`.
  void invoke(Side from, std::function<void()> operation, bool polls_first = false) const {
    ends_[from].handle->worker().send(
        Invoke{tasks_[from].get(), std::move(operation), polls_first});
  }

  /// Adds the task that receives from this side. It will run on that side's worker.
  template <typename Kind>
  Kind* add_task(Side from, std::unique_ptr<Kind> task) {
    Kind* const added = task.get();
    tasks_[from] = std::move(task);
    return added;
  }

 private:
  /// Calls `visit` with each task and its worker.
  void for_each_task(auto visit) const {
    for (const Side from : both_sides) {
      if (tasks_[from]) visit(*tasks_[from], ends_[from].handle->worker());
    }
  }

  struct Leased {
    os::Pages pages;
    PerSide<MemoryRegion> regions;
    RegisteredMemory memory;
  };

  std::uint64_t connection_;
  // These are declared in the order of their creation, so that they are destroyed in reverse.
  PerSide<End> ends_;
  os::Pages pages_;
  SharedDomains domains_;
  std::list<MemoryRegion> regions_;
  PerSide<std::uint32_t> lkeys_{};
  PerSide<Leased> leased_;
  std::list<CqReservation> cq_reservations_;
  std::vector<ThreadDomain::Parent> parent_domains_;
  PerSide<QueuePair> qps_;
  PerSide<std::unique_ptr<Task>> tasks_;
};

/// Lays out `count` slots, each on its own cache lines. `base` may be null to learn the size.
inline Slots lay_out_slots(std::byte* base, std::uint32_t count, std::uint32_t size) {
  return {base, count, size, os::round_up(size, os::cache_line)};
}

inline std::size_t page_bytes(const Slots& slots) {
  return os::round_up(std::size_t{slots.count} * slots.stride, os::page_size);
}

}  // namespace ibrelay::worker
