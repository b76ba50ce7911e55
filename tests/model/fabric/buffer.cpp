#include <cstring>

#include "fabric/state.hpp"

namespace ibrelay::model {
namespace {

Mr* region_with(std::uint32_t key) {
  const auto entry = state().regions.find(key);
  return entry == state().regions.end() ? nullptr : entry->second;
}

std::byte* bytes_within(const Mr& region, const ibv_pd* pd, std::uint64_t address,
                        std::size_t length, unsigned access) {
  const std::uint64_t offset = address - reinterpret_cast<std::uintptr_t>(region.addr);
  const bool allowed = region.pd == pd && (region.access & access) == access &&
                       offset <= region.length && length <= region.length - offset;
  return allowed ? static_cast<std::byte*>(region.addr) + offset : nullptr;
}

bool overlaps(const Buffer::Claims& claims, std::span<const std::byte> bytes) {
  const auto next = claims.lower_bound(bytes.data() + bytes.size());
  return next != claims.begin() && std::prev(next)->second > bytes.data();
}

Buffer::Claims& claims_for(Buffer::Use use) {
  return use == Buffer::Use::device_reads ? state().device_reads : state().device_writes;
}

}  // namespace

std::byte* remote_bytes(const ibv_pd* pd, std::uint32_t key, std::uint64_t address,
                        std::size_t length, unsigned access) {
  const Mr* region = region_with(key);
  if (region == nullptr || region->rkey != key) return nullptr;
  return bytes_within(*region, pd, address, length, access);
}

void Buffer::claim(const ibv_pd* pd, std::span<const ibv_sge> entries, Use use) {
  use_ = use;
  const unsigned access = use == Use::device_writes ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const ibv_sge& entry : entries) {
    if (entry.length == 0) continue;
    Mr* region = region_with(entry.lkey);
    std::byte* start = region != nullptr && region->lkey == entry.lkey
                           ? bytes_within(*region, pd, entry.addr, entry.length, access)
                           : nullptr;
    if (start == nullptr) {
      state().violation("a request names memory that its local key does not cover");
      valid_ = false;
      return;
    }
    const std::span bytes(start, entry.length);
    if (overlaps(state().device_writes, bytes)) {
      state().violation("a buffer was posted while it is still posted to receive");
    } else if (use == Use::device_writes && overlaps(state().device_reads, bytes)) {
      state().violation("a buffer was posted to receive before its send completed");
    }
    ++region->posted_requests;
    segments_.push_back({bytes, region, claims_for(use).emplace(start, start + entry.length)});
  }
}

void Buffer::release() {
  for (const Segment& segment : segments_) {
    --segment.region->posted_requests;
    claims_for(use_).erase(segment.claim);
  }
  segments_.clear();
}

std::size_t Buffer::size() const {
  std::size_t total = 0;
  for (const Segment& segment : segments_) total += segment.bytes.size();
  return total;
}

Bytes Buffer::read() const {
  Bytes bytes;
  for (const Segment& segment : segments_) {
    bytes.insert(bytes.end(), segment.bytes.data(), segment.bytes.data() + segment.bytes.size());
  }
  return bytes;
}

bool Buffer::holds(std::span<const std::byte> bytes) const {
  for (const Segment& segment : segments_) {
    const std::size_t length = segment.bytes.size();
    if (segment.region->alive && std::memcmp(segment.bytes.data(), bytes.data(), length) != 0) {
      return false;
    }
    bytes = bytes.subspan(length);
  }
  return true;
}

void Buffer::write(std::span<const std::byte> bytes) const {
  for (const Segment& segment : segments_) {
    const std::size_t length = std::min(segment.bytes.size(), bytes.size());
    if (length > 0 && segment.region->alive)
      std::memcpy(segment.bytes.data(), bytes.data(), length);
    bytes = bytes.subspan(length);
  }
}

}  // namespace ibrelay::model
