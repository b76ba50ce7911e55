#include "kinds/tunnel/relay/call_table.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/relay/call.hpp"

namespace ibrelay::kinds::tunnel {

// Numbers start at random, because two engines share one connection manager, and its peers refuse a
// QP number that is in use.
CallTable::CallTable()
    : last_number_(wire::first_call +
                   os::random_value<std::uint32_t>() % (wire::last_call - wire::first_call)) {}

void CallTable::on(HostLink& link, const wire::ConnectTarget& message) {
  const Address caller = link.host().address.with_port(message.source_port);
  if (const auto waiting = awaiting_target_.extract(caller))
    return waiting.mapped()->dial(link, message);
  // The kernel gives a port to one process, so the first link to claim a port keeps it.
  targets_.try_emplace(caller, &link, message);
}

void CallTable::on(HostLink& link, const wire::CancelConnect& cancel) {
  const auto found = targets_.find(link.host().address.with_port(cancel.source_port));
  if (found != targets_.end() && found->second.first == &link) targets_.erase(found);
}

void CallTable::on(HostLink& link, const wire::CallerQuery& query) {
  Call* call = find(query.call);
  link.send(call != nullptr
                ? call->identify(link)
                : wire::CallerInfo{.call = query.call, .verdict = wire::CallerInfo::unknown});
}

void CallTable::add(const HostLink& link) {
  hosts_[{link.host().job, link.host().address.with_port(0)}].insert(&link);
}

void CallTable::retire(const HostLink& link) {
  const auto found = hosts_.find({link.host().job, link.host().address.with_port(0)});
  if (found == hosts_.end()) return;
  found->second.erase(&link);
  if (found->second.empty()) hosts_.erase(found);
}

void CallTable::forget(const HostLink& link) {
  retire(link);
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

bool CallTable::has_link(const wire::Digest& job, const Address& host) const {
  return hosts_.contains({job, host.with_port(0)});
}

void CallTable::remove_pair(std::uint32_t number) {
  paired_.erase(paired_.find(number));
  if (Call* call = find(number); call != nullptr && !has_pair(number)) call->on_pairs_closed();
}

}  // namespace ibrelay::kinds::tunnel
