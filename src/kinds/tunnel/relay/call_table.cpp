#include "kinds/tunnel/relay/call_table.hpp"

#include "base/os/random.hpp"
#include "kinds/tunnel/relay/call.hpp"

namespace ibrelay::kinds::tunnel {

// Two engines share one connection manager, whose peers refuse a number that is in use.
CallTable::CallTable()
    : last_number_(wire::first_call +
                   os::random_value<std::uint32_t>() % (wire::last_call - wire::first_call)) {}

void CallTable::on(HostLink& link, const wire::ConnectTarget& dial) {
  const Address caller = link.host().address.with_port(dial.source_port);
  if (const auto waiting = undialled_.extract(caller)) return waiting.mapped()->dial(link, dial);
  // The kernel gives a port to one process, so the first to name it is believed.
  dials_.try_emplace(caller, &link, dial);
}

void CallTable::on(HostLink& link, const wire::CancelConnect& undial) {
  const auto found = dials_.find(link.host().address.with_port(undial.source_port));
  if (found != dials_.end() && found->second.first == &link) dials_.erase(found);
}

void CallTable::on(HostLink& link, const wire::CallerQuery& question) {
  Call* call = find(question.call);
  link.tell(call != nullptr
                ? call->identify(link)
                : wire::CallerInfo{.call = question.call, .verdict = wire::CallerInfo::unknown});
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
  std::erase_if(dials_, [&](const auto& each) { return each.second.first == &link; });
}

std::uint32_t CallTable::add(Call& call) {
  do {
    last_number_ = last_number_ == wire::last_call ? wire::first_call : last_number_ + 1;
  } while (!calls_.try_emplace(last_number_, &call).second);
  return last_number_;
}

void CallTable::await_dial(Call& call, const Address& caller) {
  if (const auto known = dials_.extract(caller)) {
    return call.dial(*known.mapped().first, known.mapped().second);
  }
  undialled_[caller] = &call;
}

void CallTable::remove(std::uint32_t number, const Address& caller) {
  const auto waiting = undialled_.find(caller);
  if (waiting != undialled_.end() && waiting->second == find(number)) undialled_.erase(waiting);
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
  if (Call* call = find(number); call != nullptr && !has_pair(number)) call->on_parted();
}

}  // namespace ibrelay::kinds::tunnel
