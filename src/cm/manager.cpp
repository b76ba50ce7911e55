#include "cm/manager.hpp"

#include <utility>

namespace ibrelay::cm {
namespace {

/// Devices are polled, because removing one raises no event if only wildcard listeners are on it.
constexpr auto device_check_interval = std::chrono::seconds(2);

}  // namespace

Manager::Manager(const os::Clock& clock, const os::Launcher& launch, os::AddressWatch addresses)
    : clock_(clock),
      next_device_check_(clock.now() + device_check_interval),
      addresses_(std::move(addresses)),
      listeners_(*channel_, devices_, events_),
      legs_(clock, channel_, devices_, session_ids, events_, watches_, launch) {
  // receive() reads the channel in any case, so its descriptor need only wake the caller.
  watches_.add(channel_->get()->fd, [] {});
  watches_.add(addresses_.fd(), [this] { listeners_.lose_addresses(addresses_.read()); });
}

void Manager::send(const Command& command) {
  std::visit([this](const auto& each) { execute(each); }, command);
}

std::optional<Event> Manager::receive() {
  const os::TimePoint now = clock_.now();
  if (now >= next_device_check_) check_devices();
  legs_.expire(now);
  if (events_.empty()) watches_.serve();
  while (events_.empty()) {
    const std::optional<KernelEvent> fetched = fetch();
    if (!fetched) return std::nullopt;
    on(*fetched);
  }
  const Event event = events_.front();
  events_.pop_front();
  return event;
}

os::TimePoint Manager::due() const {
  return events_.empty() ? std::min(next_device_check_, legs_.next_expiry()) : os::at_once;
}

std::optional<KernelEvent> Manager::fetch() {
  try {
    if (const std::optional<CmEvent> event = channel_->poll()) return KernelEvent(*event);
  } catch (const Error&) {
    // The event is lost, but everything that waits for an event has a timeout.
  }
  return std::nullopt;
}

void Manager::on(const KernelEvent& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    CmId id(event.id);
    if (const auto listener = listeners_.match(event.listener, id)) {
      legs_.on_request(std::move(id), *listener, event);
    }
  } else if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
    // Only listeners are closed. A leg's QP may still work, and keepalive probes end it if it does
    // not.
    listeners_.lose_interface(event.id);
  } else if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL) {
    legs_.on(event);
  } else if (event.id->verbs != nullptr) {
    lose_device(port_of(event.id).device.str());
  } else {
    // The device went before the leg's ADDR_RESOLVED was read, so librdmacm never learnt its name.
    legs_.on(event);
    check_devices();
  }
}

void Manager::check_devices() {
  next_device_check_ = clock_.now() + device_check_interval;
  for (const std::string& device : devices_.check()) lose_device(device);
}

/// Destroys every id on the device, because the kernel completes a removal only when no process has
/// anything open on it.
void Manager::lose_device(const std::string& device) {
  legs_.lose_device(device);
  listeners_.lose_device(device);
  events_.emplace_back(devices_.forget(device));
}

}  // namespace ibrelay::cm
