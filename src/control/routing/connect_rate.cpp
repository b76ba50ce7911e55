#include "control/routing/connect_rate.hpp"

namespace ibrelay::control {

bool ConnectRate::take(const Address& client, std::uint32_t per_second, os::TimePoint now) {
  // Contention outlasts the 10 s for which a refused NVMe host waits before it tries again.
  constexpr std::chrono::seconds contention_time{15};
  const auto own = clients_.find(client);
  const bool is_within_half = own == clients_.end() || own->second.next_token() <= now;
  const bool is_contended = now < contended_until_;
  if (is_contended && !is_within_half) return false;

  const bool is_admitted = all_.try_take(now, per_second, per_second);
  if (is_admitted ? is_contended && client != last_admitted_ : is_within_half) {
    contended_until_ = now + contention_time;
  }
  if (is_admitted) charge(client, per_second, now);
  return is_admitted;
}

void ConnectRate::charge(const Address& client, std::uint32_t per_second, os::TimePoint now) {
  // The debt is bounded, so that a client which has had the whole rate is not locked out for long.
  constexpr os::Duration most_debt = std::chrono::seconds(2);
  constexpr os::Duration burst = std::chrono::milliseconds(500);
  last_admitted_ = client;
  if (os::TokenBucket& own = clients_[client]; own.next_token() < now + most_debt) {
    own.take(now, os::Duration(std::chrono::seconds(2)) / per_second, burst);
  }
  if (clients_.size() <= prune_at_) return;
  std::erase_if(clients_, [&](const auto& each) { return each.second.next_token() < now - burst; });
  prune_at_ = 2 * clients_.size();
}

}  // namespace ibrelay::control
