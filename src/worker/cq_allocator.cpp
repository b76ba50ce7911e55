#include "worker/cq_allocator.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "base/os/assert.hpp"

namespace ibrelay::worker {

CqReservation CqAllocator::reserve(const std::shared_ptr<Device>& device, DataPath path,
                                   std::uint32_t entries) {
  const auto with_room = std::ranges::find_if(cqs_, [&](const CqRecord& record) {
    return record.is_open_for(device, path) && record.cq.capacity - record.reserved >= entries;
  });
  CqRecord& record = with_room != cqs_.end() ? *with_room : add_cq(device, path, entries);
  record.reserved += entries;
  IBRELAY_ASSERT(entries != 0 && record.reserved <= record.cq.capacity);
  return {&record.cq, {&worker_, entries}};
}

CqAllocator::CqRecord& CqAllocator::add_cq(const std::shared_ptr<Device>& device, DataPath path,
                                           std::uint32_t entries) {
  // Devices keep one entry spare and round up to a power of two, so ask for one less.
  constexpr std::uint32_t smallest = 255;
  std::uint32_t size = std::max(smallest, std::bit_ceil(entries + 1) - 1);
  for (const CqRecord& record : cqs_) {
    if (record.is_open_for(device, path)) {
      size = std::max(size, 2 * record.cq.capacity + 1);
    }
  }
  size = std::min(size, static_cast<std::uint32_t>(device->limits.max_cqe));
  if (size < entries) {
    throw Error("ibv_create_cq", EINVAL, "the window exceeds this device's max_cqe; lower it");
  }

  std::list<CqRecord> opened;
  CqRecord& record = opened.emplace_back(device, path, size, cpu_);
  const auto sibling =
      std::ranges::find(cqs_, device, [](const CqRecord& each) { return each.cq.device; });
  record.cq.thread_domain =
      sibling != cqs_.end() ? sibling->cq.thread_domain : ThreadDomain::make(device);
  worker_.wake_on(record.cq);
  worker_.send(AddCq{&record.cq});
  cqs_.splice(cqs_.end(), opened);
  return record;
}

void CqAllocator::on_done(const SweepCq& swept) {
  CqRecord& record = *record_of(swept.cq);
  IBRELAY_ASSERT(!record.closing && swept.entries <= record.reserved);
  record.reserved -= swept.entries;
  // An unused CQ would only cost polls, and keep its device from being removed.
  if (record.reserved == 0) {
    record.closing = true;
    worker_.send(DropCq{swept.cq});
  }
}

void CqAllocator::on_done(const DropCq& dropped) {
  const auto record = record_of(dropped.cq);
  IBRELAY_ASSERT(record->closing && record->reserved == 0);
  cqs_.erase(record);
}

std::uint64_t CqAllocator::capacity() const {
  std::uint64_t sum = 0;
  for (const CqRecord& record : cqs_) sum += record.cq.capacity;
  return sum;
}

std::uint64_t CqAllocator::reserved() const {
  std::uint64_t sum = 0;
  for (const CqRecord& record : cqs_) sum += record.reserved;
  return sum;
}

std::list<CqAllocator::CqRecord>::iterator CqAllocator::record_of(const Cq* cq) {
  const auto found = std::ranges::find(cqs_, cq, [](const CqRecord& each) { return &each.cq; });
  IBRELAY_ASSERT(found != cqs_.end());
  return found;
}

}  // namespace ibrelay::worker
