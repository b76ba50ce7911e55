#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "base/os/pages.hpp"

namespace ibrelay::mlx5 {

/// The doorbell records of QPs that one thread posts to, eight to a cache line. libmlx5 would give
/// each a line of its own, in case different threads wrote them.
class DoorbellRecords {
 public:
  /// Makes the QPs of a parent domain take their records from here. They must not outlive this.
  void supply(ibv_parent_domain_init_attr& attributes);

 private:
  void* take();
  void give_back(void* record);

  std::mutex mutex_;
  std::vector<os::Pages> pages_;
  /// It has room for every record, so giving one back cannot fail.
  std::vector<void*> free_;
};

}  // namespace ibrelay::mlx5
