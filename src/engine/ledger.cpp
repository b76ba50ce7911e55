#include "engine/ledger.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace ibrelay::engine {

QueueCredit Ledger::reserve(const std::shared_ptr<Device>& device, std::uint32_t entries) {
  const auto roomy = std::ranges::find_if(accounts_, [&](const Account& account) {
    return account.queue.device == device && !account.closing &&
           account.queue.capacity - account.reserved >= entries;
  });
  Account& account = roomy != accounts_.end() ? *roomy : open_account(device, entries);
  account.reserved += entries;
  return {&account.queue, {&worker_, entries}};
}

Ledger::Account& Ledger::open_account(const std::shared_ptr<Device>& device,
                                      std::uint32_t entries) {
  // Devices keep one entry spare and round up to a power of two, so ask for one less.
  constexpr std::uint32_t smallest = 255;
  std::uint32_t size = std::max(smallest, std::bit_ceil(entries + 1) - 1);
  for (const Account& account : accounts_) {
    if (account.queue.device == device && !account.closing) {
      size = std::max(size, 2 * account.queue.capacity + 1);
    }
  }
  size = std::min(size, static_cast<std::uint32_t>(device->limits.max_cqe));
  if (size < entries) {
    throw Error("ibv_create_cq", EINVAL, "the window exceeds this device's max_cqe; lower it");
  }

  std::list<Account> opened;
  Account& account = opened.emplace_back(device, size);
  worker_.wake_on(account.queue);
  worker_.send(AddQueue{&account.queue});
  accounts_.splice(accounts_.end(), opened);
  return account;
}

void Ledger::settle(const SweepQueue& swept) {
  Account& account = *account_of(swept.queue);
  account.reserved -= swept.entries;
  // An unused queue would only cost polls, and keep its device from being removed.
  if (account.reserved == 0) {
    account.closing = true;
    worker_.send(DropQueue{swept.queue});
  }
}

void Ledger::settle(const DropQueue& dropped) { accounts_.erase(account_of(dropped.queue)); }

std::uint64_t Ledger::capacity() const {
  std::uint64_t sum = 0;
  for (const Account& account : accounts_) sum += account.queue.capacity;
  return sum;
}

std::uint64_t Ledger::reserved() const {
  std::uint64_t sum = 0;
  for (const Account& account : accounts_) sum += account.reserved;
  return sum;
}

std::list<Ledger::Account>::iterator Ledger::account_of(const Queue* queue) {
  return std::ranges::find(accounts_, queue, [](const Account& each) { return &each.queue; });
}

}  // namespace ibrelay::engine
