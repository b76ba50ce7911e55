#pragma once

#include <list>
#include <memory>

#include "worker/worker.hpp"

namespace ibrelay::worker {

class CqAllocator;

/// Entries reserved in one CQ. Destroy the reservation right after the QPs that use them. The
/// worker then polls past what they left, before it can start a task whose QP has one of their
/// numbers.
class CqReservation {
 public:
  CqReservation() = default;

  [[nodiscard]] const Cq* cq() const { return cq_.get(); }

 private:
  friend class CqAllocator;
  struct Return {
    Worker* worker;
    std::uint32_t entries;
    void operator()(const Cq* cq) const { worker->send(SweepCq{cq, entries}); }
  };

  CqReservation(const Cq* cq, Return returner) : cq_(cq, returner) {}

  std::unique_ptr<const Cq, Return> cq_;
};

/// The control thread's record of one worker's CQs. An entry is reserved in advance for every
/// completion that a QP could leave waiting, so no CQ can overrun.
class CqAllocator {
 public:
  CqAllocator(Worker& worker, unsigned cpu) : worker_(worker), cpu_(cpu) {}

  /// Reserves entries in one of the worker's CQs on this device, adding a CQ if none has room.
  CqReservation reserve(const std::shared_ptr<Device>& device, DataPath path,
                        std::uint32_t entries);

  /// Frees entries, once the worker has polled the last completions of the QPs that held them.
  void on_done(const SweepCq& swept);
  void on_done(const DropCq& dropped);

  [[nodiscard]] std::size_t cqs() const { return cqs_.size(); }
  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] std::uint64_t reserved() const;

 private:
  struct CqRecord {
    CqRecord(std::shared_ptr<Device> device, DataPath path, std::uint32_t entries, unsigned cpu)
        : cq(std::move(device), path, entries, cpu) {}

    [[nodiscard]] bool is_open_for(const std::shared_ptr<Device>& device, DataPath path) const {
      return cq.device == device && cq.path == path && !closing;
    }

    Cq cq;
    std::uint32_t reserved = 0;
    bool closing = false;
  };

  CqRecord& add_cq(const std::shared_ptr<Device>& device, DataPath path, std::uint32_t entries);
  std::list<CqRecord>::iterator record_of(const Cq* cq);

  Worker& worker_;
  unsigned cpu_;
  std::list<CqRecord> cqs_;
};

}  // namespace ibrelay::worker
