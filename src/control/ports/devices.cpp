#include "control/ports/devices.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {
namespace {

std::uint64_t connection_that_failed(const ibv_async_event& event) {
  const ibv_event_type type = event.event_type;
  const bool is_qp_failure =
      type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR;
  if (!is_qp_failure || event.element.qp->qp_context == nullptr) return 0;
  return worker::Circuit::connection_of(event.element.qp);
}

}  // namespace

std::shared_ptr<worker::Device> Devices::open(const std::string& name) {
  if (const auto found = open_.find(name); found != open_.end()) return found->second;
  auto device = std::make_shared<worker::Device>(name);
  set_nonblocking(device->context->async_fd);
  watches_.add(device->context->async_fd, [this, name] { read_event(name); });
  return open_[name] = device;
}

bool Devices::is_active(const PortName& port) {
  const auto [entry, is_new] = active_.try_emplace(port, false);
  if (!is_new) return entry->second;
  try {
    // A device that only this query opened is closed again, so that it can be removed.
    const auto number = static_cast<std::uint8_t>(port.number);
    const auto found = open_.find(port.device);
    const ibv_port_attr attributes = found != open_.end()
                                         ? found->second->context.query_port(number)
                                         : Context(port.device).query_port(number);
    entry->second = attributes.state == IBV_PORT_ACTIVE;
  } catch (const Error&) {
    // The device has gone.
  }
  return entry->second;
}

void Devices::forget(const std::string& name) {
  forget_port_states();
  const auto found = open_.find(name);
  if (found == open_.end()) return;
  watches_.remove(found->second->context->async_fd);
  open_.erase(found);
}

std::vector<PortName> Devices::all_ports() {
  std::vector<PortName> ports;
  for (const std::string& name : device_names()) {
    try {
      const unsigned count = Context(name).query_device().phys_port_cnt;
      for (unsigned number = 1; number <= count; ++number) ports.push_back({name, number});
    } catch (const Error&) {
      // No route may need this device. A connection that needs it will report why it failed.
    }
  }
  return ports;
}

void Devices::read_event(const std::string& name) {
  ibv_async_event event{};
  std::uint64_t connection = 0;
  if (ibv_get_async_event(open_.at(name)->context.get(), &event) == 0) {
    // Once the event is acknowledged, a helper thread may destroy its QP.
    connection = connection_that_failed(event);
    ibv_ack_async_event(&event);
  } else if (errno == EIO) {
    // The kernel has disassociated the context from its device, and its descriptor will stay
    // readable.
    event.event_type = IBV_EVENT_DEVICE_FATAL;
  } else {
    return;
  }
  forget_port_states();
  handler_(name, event, connection);
}

}  // namespace ibrelay::control
