#include "rdma/mlx5/doorbell_records.hpp"

#include <cstring>
#include <exception>

namespace ibrelay::mlx5 {
namespace {

/// This is MLX5DV_RES_TYPE_DBR, whose header the build may lack: a driver's id, and its resource.
constexpr std::uint64_t record_resource = std::uint64_t{RDMA_DRIVER_MLX5} << 32 | 3;
constexpr std::size_t record_size = 8;

}  // namespace

void DoorbellRecords::supply(ibv_parent_domain_init_attr& attributes) {
  attributes.comp_mask |=
      IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  attributes.pd_context = this;
  attributes.alloc = [](ibv_pd* /*domain*/, void* records, std::size_t size, std::size_t alignment,
                        std::uint64_t resource) noexcept {
    const bool is_record =
        resource == record_resource && size <= record_size && alignment <= record_size;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs defines this pointer as an integer
    return is_record ? static_cast<DoorbellRecords*>(records)->take() : IBV_ALLOCATOR_USE_DEFAULT;
  };
  attributes.free = [](ibv_pd* /*domain*/, void* records, void* record,
                       std::uint64_t /*resource*/) noexcept {
    static_cast<DoorbellRecords*>(records)->give_back(record);
  };
}

/// Returns null if there is no memory, and the QP's creation then fails.
void* DoorbellRecords::take() try {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) {
    const std::size_t records_per_page = os::page_size / record_size;
    free_.reserve((pages_.size() + 1) * records_per_page);
    std::byte* const page = pages_.emplace_back(os::page_size).bytes().data();
    for (std::size_t index = records_per_page; index-- != 0;)
      free_.push_back(page + index * record_size);
  }
  void* const record = free_.back();
  free_.pop_back();
  // libmlx5 clears only the records that it allocates itself.
  return std::memset(record, 0, record_size);
} catch (const std::exception&) {
  return nullptr;
}

void DoorbellRecords::give_back(void* record) {
  const std::scoped_lock lock(mutex_);
  free_.push_back(record);
}

}  // namespace ibrelay::mlx5
