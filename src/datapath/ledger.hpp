#pragma once

#include <list>
#include <memory>

#include "datapath/worker.hpp"

namespace ibrelay::datapath {

class Ledger;

/// Entries reserved in one CQ. Destroy the reservation after the QPs that use them.
class CqCredit {
 public:
  CqCredit() = default;

  [[nodiscard]] const Cq* cq() const { return cq_.get(); }

 private:
  friend class Ledger;
  struct Return {
    Worker* worker;
    std::uint32_t entries;
    void operator()(const Cq* cq) const { worker->send(SweepCq{cq, entries}); }
  };

  CqCredit(const Cq* cq, Return giver) : cq_(cq, giver) {}

  std::unique_ptr<const Cq, Return> cq_;
};

/// The control thread's account of one worker's CQs. Every completion that a QP
/// could ever leave waiting is promised room first, so no CQ can overrun.
class Ledger {
 public:
  explicit Ledger(Worker& worker) : worker_(worker) {}

  /// Reserves entries in one of the worker's CQs on this device, adding a CQ if none has room.
  CqCredit reserve(const std::shared_ptr<Device>& device, std::uint32_t entries);

  /// Frees entries, once the worker has polled the last completions of the QPs that held them.
  void settle(const SweepCq& swept);
  void settle(const DropCq& dropped);

  [[nodiscard]] std::size_t cqs() const { return accounts_.size(); }
  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] std::uint64_t reserved() const;

 private:
  struct Account {
    Account(std::shared_ptr<Device> device, std::uint32_t entries)
        : cq(std::move(device), entries) {}

    Cq cq;
    std::uint32_t reserved = 0;
    bool closing = false;
  };

  Account& open_account(const std::shared_ptr<Device>& device, std::uint32_t entries);
  std::list<Account>::iterator account_of(const Cq* cq);

  Worker& worker_;
  std::list<Account> accounts_;
};

}  // namespace ibrelay::datapath
