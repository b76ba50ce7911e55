#pragma once

#include <memory>

#include "rdma/mlx5/doorbell_records.hpp"
#include "worker/device.hpp"

namespace ibrelay::worker {

/// A promise to a device's provider that only one worker posts to some QPs. libmlx5 then gives them
/// a doorbell register of their own, where otherwise all workers would share a few under a lock.
class ThreadDomain {
 public:
  using Parent = Owner<ibv_pd, ibv_dealloc_pd>;

  /// Returns null if the device gains nothing from a thread domain, or has none left.
  static std::shared_ptr<ThreadDomain> make(std::shared_ptr<Device> device) {
    ibv_td_init_attr attributes{};
    ibv_td* const made =
        device->is_connectx() ? ibv_alloc_td(device->context.get(), &attributes) : nullptr;
    return made != nullptr ? std::make_shared<ThreadDomain>(std::move(device), made) : nullptr;
  }

  ThreadDomain(std::shared_ptr<Device> device, ibv_td* made)
      : device_(std::move(device)), handle_(made, "ibv_alloc_td") {}

  /// Makes a parent domain, which puts the QPs of `domain` in this thread domain. `posts_both`
  /// says that this worker posts their receives as well as their sends.
  [[nodiscard]] Parent parent_of(const ProtectionDomain& domain, bool posts_both) {
    ibv_parent_domain_init_attr attributes{.pd = domain.get(), .td = handle_.get()};
    if (posts_both) records_.supply(attributes);
    return {ibv_alloc_parent_domain(device_->context.get(), &attributes),
            "ibv_alloc_parent_domain"};
  }

 private:
  /// ibv_dealloc_td is static, and so cannot be part of a type that several files share.
  static void destroy(ibv_td* domain) { ibv_dealloc_td(domain); }

  std::shared_ptr<Device> device_;
  Owner<ibv_td, destroy> handle_;
  mlx5::DoorbellRecords records_;
};

}  // namespace ibrelay::worker
