#pragma once

#include <cerrno>
#include <chrono>
#include <utility>

#include "ibrelay/cm.hpp"

namespace ibrelay::detail {

/// rdma_resolve_addr in two tries: a brief one, and then one with the whole timeout.
/// CmId::first_try_of gives the reason.
class AddressLookup {
 public:
  AddressLookup() = default;
  /// Starts the first try.
  AddressLookup(const CmId& id, const Address& destination, std::chrono::milliseconds timeout)
      : destination_(destination), timeout_(timeout), may_try_again_(true) {
    id.resolve_address({}, destination, CmId::first_try_of(timeout));
  }

  /// Starts the second try if the first failed with ETIMEDOUT, and returns whether it did.
  [[nodiscard]] bool try_again(const CmId& id, int code) {
    if (!std::exchange(may_try_again_, false) || code != ETIMEDOUT) return false;
    id.resolve_address({}, destination_, timeout_);
    return true;
  }

 private:
  Address destination_;
  std::chrono::milliseconds timeout_{};
  bool may_try_again_ = false;
};

}  // namespace ibrelay::detail
