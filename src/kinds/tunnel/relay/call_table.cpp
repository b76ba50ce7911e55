#include "kinds/tunnel/relay/call_table.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/relay/call.hpp"
#include "kinds/tunnel/relay/host_table.hpp"

namespace ibrelay::kinds::tunnel {

// Numbers start at random, because two engines share one connection manager, and its peers refuse a
// QP number that is in use.
CallTable::CallTable(const HostTable& hosts)
    : hosts_(hosts),
      last_number_(wire::first_call +
                   os::random_value<std::uint32_t>() % (wire::last_call - wire::first_call)) {}

void CallTable::on(HostLink& link, const wire::ConnectTarget& message) {
  // A process tells all its links to this relay, and only those of the request's port count.
  if (!hosts_.is_own_address(link, message.source.host)) return;
  const Address caller = message.source.address();
  if (const auto waiting = awaiting_target_.extract(caller))
    return waiting.mapped()->dial(link, message);
  // The kernel gives a port to one process, so the first link to claim a port keeps it.
  targets_.try_emplace(caller, &link, message);
}

void CallTable::on(HostLink& link, const wire::CancelConnect& cancel) {
  const auto found = targets_.find(cancel.source.address());
  if (found != targets_.end() && found->second.first == &link) targets_.erase(found);
}

void CallTable::on(HostLink& link, const wire::PeerQuery& query) {
  Call* call = find(query.call);
  link.send(call != nullptr
                ? call->identify(link)
                : wire::PeerInfo{.call = query.call, .verdict = wire::PeerInfo::unknown});
}

void CallTable::forget(const HostLink& link) {
  std::erase_if(targets_, [&](const auto& each) { return each.second.first == &link; });
}

std::uint32_t CallTable::add(Call& call) {
  do {
    last_number_ = last_number_ == wire::last_call ? wire::first_call : last_number_ + 1;
  } while (!calls_.try_emplace(last_number_, &call).second);
  return last_number_;
}

void CallTable::await_target(Call& call, const Address& caller) {
  if (const auto known = targets_.extract(caller)) {
    return call.dial(*known.mapped().first, known.mapped().second);
  }
  awaiting_target_[caller] = &call;
}

void CallTable::remove(std::uint32_t number, const Address& caller) {
  const auto waiting = awaiting_target_.find(caller);
  if (waiting != awaiting_target_.end() && waiting->second == find(number))
    awaiting_target_.erase(waiting);
  calls_.erase(number);
}

Call* CallTable::find(std::uint32_t number) const {
  const auto found = calls_.find(number);
  return found != calls_.end() ? found->second : nullptr;
}

void CallTable::remove_pair(std::uint32_t number) {
  paired_.erase(paired_.find(number));
  if (Call* call = find(number); call != nullptr && !has_pair(number)) call->on_pairs_closed();
}

}  // namespace ibrelay::kinds::tunnel
