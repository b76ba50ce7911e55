#include "worker/cq_allocator.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "base/os/assert.hpp"

namespace ibrelay::worker {

CqReservation CqAllocator::reserve(const std::shared_ptr<Device>& device, DataPath path,
                                   std::uint32_t entries) {
  const auto roomy = std::ranges::find_if(accounts_, [&](const Account& account) {
    return account.is_open_for(device, path) && account.cq.capacity - account.reserved >= entries;
  });
  Account& account = roomy != accounts_.end() ? *roomy : open_account(device, path, entries);
  account.reserved += entries;
  IBRELAY_ASSERT(entries != 0 && account.reserved <= account.cq.capacity);
  return {&account.cq, {&worker_, entries}};
}

CqAllocator::Account& CqAllocator::open_account(const std::shared_ptr<Device>& device,
                                                DataPath path, std::uint32_t entries) {
  // Devices keep one entry spare and round up to a power of two, so ask for one less.
  constexpr std::uint32_t smallest = 255;
  std::uint32_t size = std::max(smallest, std::bit_ceil(entries + 1) - 1);
  for (const Account& account : accounts_) {
    if (account.is_open_for(device, path)) {
      size = std::max(size, 2 * account.cq.capacity + 1);
    }
  }
  size = std::min(size, static_cast<std::uint32_t>(device->limits.max_cqe));
  if (size < entries) {
    throw Error("ibv_create_cq", EINVAL, "the window exceeds this device's max_cqe; lower it");
  }

  std::list<Account> opened;
  Account& account = opened.emplace_back(device, path, size, cpu_);
  const auto sibling =
      std::ranges::find(accounts_, device, [](const Account& each) { return each.cq.device; });
  account.cq.thread_domain =
      sibling != accounts_.end() ? sibling->cq.thread_domain : ThreadDomain::make(device);
  worker_.wake_on(account.cq);
  worker_.send(AddCq{&account.cq});
  accounts_.splice(accounts_.end(), opened);
  return account;
}

void CqAllocator::settle(const SweepCq& swept) {
  Account& account = *account_of(swept.cq);
  IBRELAY_ASSERT(!account.closing && swept.entries <= account.reserved);
  account.reserved -= swept.entries;
  // An unused CQ would only cost polls, and keep its device from being removed.
  if (account.reserved == 0) {
    account.closing = true;
    worker_.send(DropCq{swept.cq});
  }
}

void CqAllocator::settle(const DropCq& dropped) {
  const auto account = account_of(dropped.cq);
  IBRELAY_ASSERT(account->closing && account->reserved == 0);
  accounts_.erase(account);
}

std::uint64_t CqAllocator::capacity() const {
  std::uint64_t sum = 0;
  for (const Account& account : accounts_) sum += account.cq.capacity;
  return sum;
}

std::uint64_t CqAllocator::reserved() const {
  std::uint64_t sum = 0;
  for (const Account& account : accounts_) sum += account.reserved;
  return sum;
}

std::list<CqAllocator::Account>::iterator CqAllocator::account_of(const Cq* cq) {
  const auto found = std::ranges::find(accounts_, cq, [](const Account& each) { return &each.cq; });
  IBRELAY_ASSERT(found != accounts_.end());
  return found;
}

}  // namespace ibrelay::worker
