#pragma once

#include <list>
#include <memory>

#include "engine/worker.hpp"

namespace ibrelay::engine {

class Ledger;

/// Entries promised in one completion queue. Destroy it after the QPs that use them.
class QueueCredit {
 public:
  QueueCredit() = default;

  [[nodiscard]] const Queue* queue() const { return queue_.get(); }

 private:
  friend class Ledger;
  struct Return {
    Worker* worker;
    std::uint32_t entries;
    void operator()(const Queue* queue) const { worker->send(SweepQueue{queue, entries}); }
  };

  QueueCredit(const Queue* queue, Return giver) : queue_(queue, giver) {}

  std::unique_ptr<const Queue, Return> queue_;
};

/// The control thread's account of one worker's completion queues. Every completion that a QP
/// could ever leave waiting is promised room first, so no queue can overrun.
class Ledger {
 public:
  explicit Ledger(Worker& worker) : worker_(worker) {}

  /// Gives the worker another queue on this device if none has room.
  QueueCredit reserve(const std::shared_ptr<Device>& device, std::uint32_t entries);

  /// The worker has polled past the QPs that held these entries.
  void settle(const SweepQueue& swept);
  void settle(const DropQueue& dropped);

  [[nodiscard]] std::size_t queues() const { return accounts_.size(); }
  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] std::uint64_t reserved() const;

 private:
  struct Account {
    Account(std::shared_ptr<Device> device, std::uint32_t entries)
        : queue(std::move(device), entries) {}

    Queue queue;
    std::uint32_t reserved = 0;
    bool closing = false;
  };

  Account& open_account(const std::shared_ptr<Device>& device, std::uint32_t entries);
  std::list<Account>::iterator account_of(const Queue* queue);

  Worker& worker_;
  std::list<Account> accounts_;
};

}  // namespace ibrelay::engine
