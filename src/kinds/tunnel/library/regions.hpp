#pragma once

#include <map>
#include <optional>

#include "ibrelay/verbs.hpp"
#include "kinds/tunnel/library/handle_table.hpp"

namespace ibrelay::host {

/// The arguments with which a program registered memory.
struct Registration {
  /// The address by which requests name the first byte.
  std::uint64_t iova = 0;
  unsigned access = 0;
  /// For device memory: a dma-buf, and an offset in it.
  int dmabuf = -1;
  std::uint64_t offset = 0;
};

struct Region {
  std::uint64_t iova;
  std::uint64_t length;
  /// Null for memory that the CPU cannot read, such as a GPU's.
  std::byte* bytes;
  /// The handle of its PD, which a parent domain shares.
  std::uint32_t domain;
  bool is_writable;
  /// The shadow's rkey. It lets the relay read the region, and write it if `is_writable`.
  std::uint32_t shadow_key;
  /// The shadow's lkey, with which a companion can send from the region. A region whose pages may
  /// be unmapped has none, since a retransmission from it could fail the companion.
  std::optional<std::uint32_t> shadow_local_key;
};

/// The memory that a program has registered on one device. Each region is registered a second time,
/// as a shadow MR, in a PD that only companion QPs use. So the relay can access it, while the
/// program's own keys gain no rights.
class Regions {
 public:
  explicit Regions(ibv_context* context) : context_(context) {}

  /// Both throw Error.
  const ProtectionDomain& domain();
  void add(const ibv_mr& region, const Registration& registration);
  void remove(std::uint32_t lkey);

  /// The region in the PD `domain` that contains the scatter entry, or null. Takes no lock.
  [[nodiscard]] const Region* find(const ibv_sge& entry, std::uint32_t domain) const {
    const Region* region = by_key_.find(entry.lkey);
    if (region == nullptr || region->domain != domain) return nullptr;
    const std::uint64_t offset = entry.addr - region->iova;
    return offset <= region->length && entry.length <= region->length - offset ? region : nullptr;
  }

 private:
  struct Entry {
    Region region;
    Owner<ibv_mr, ibv_dereg_mr> shadow;
  };

  ibv_context* context_;
  std::mutex mutex_;
  ProtectionDomain domain_;
  std::map<std::uint32_t, Entry> entries_;
  HandleTable<const Region> by_key_;
};

}  // namespace ibrelay::host
