#pragma once

#include <map>

#include "base/os/token_bucket.hpp"
#include "ibrelay/address.hpp"

namespace ibrelay::control {

/// Enforces max_connect_rate. One client may use the whole rate until another is refused. From then
/// on, and for as long as several clients connect, each is held to half of it.
class ConnectRate {
 public:
  bool take(const Address& client, std::uint32_t per_second, os::TimePoint now);

 private:
  void charge(const Address& client, std::uint32_t per_second, os::TimePoint now);

  os::TokenBucket all_;
  /// For each client that was admitted lately, a bucket that fills at half the rate.
  std::map<Address, os::TokenBucket> clients_;
  std::size_t prune_at_ = 0;
  Address last_admitted_;
  os::TimePoint contended_until_ = os::at_once;
};

}  // namespace ibrelay::control
