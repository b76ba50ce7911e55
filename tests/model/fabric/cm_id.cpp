// Event channels, ids and their events.

#include "fabric/cm.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

EventChannel& channel_of(const Id& id) { return *static_cast<EventChannel*>(id.channel); }

/// librdmacm lets go of a removed device only when it next lists the devices, and no id uses it.
void close_unused_cm_contexts(const Host& host) {
  for (const auto& object : state().objects) {
    Context* context = object->origin;
    if (context != object.get() || context->host != &host || context->owned_by_program) continue;
    if (context->alive && context->stale() && context->dependents == 0) {
      ibv_close_device(&context->context);
    }
  }
}

void discard(Id& id) {
  abandon(id);
  id.phase = Phase::closed;
  const auto [first, last] = state().bindings.equal_range(id.local.port);
  const auto binding = std::find_if(first, last, [&](auto entry) { return entry.second == &id; });
  if (binding != last) state().bindings.erase(binding);

  EventChannel& channel = channel_of(id);
  std::vector<Id*> unseen_requests;
  std::erase_if(channel.events, [&](const std::unique_ptr<Event>& event) {
    if (event->listen_id == &id) unseen_requests.push_back(static_cast<Id*>(event->id));
    return event->charged_to == &id;
  });
  channel.update_signal();
  for (Id* request : unseen_requests) {
    request->retire();
    discard(*request);
  }
}

/// What librdmacm does with an event before the program sees it.
void prepare(Event& event) {
  auto& id = *static_cast<Id*>(event.id);
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    --event.charged_to->unfetched_requests;
  } else if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED ||
             event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    if (id.phase != Phase::device_removed) return id.publish_device();
    // librdmacm's query of the kernel fails, and it reports that call's result as the status.
    event.event = event.event == RDMA_CM_EVENT_ADDR_RESOLVED ? RDMA_CM_EVENT_ADDR_ERROR
                                                             : RDMA_CM_EVENT_ROUTE_ERROR;
    event.status = -1;
  } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id.qp != nullptr) {
    event.status = id.phase == Phase::reply_received ? ready_own_qp(id) : EINVAL;
    event.event = event.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
    event.status == 0 ? send_ready(id) : fail_own_qp(id);
  } else if (event.event == RDMA_CM_EVENT_REJECTED) {
    fail_own_qp(id);
  } else if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    attach_own_qp(event);
  }
}

}  // namespace

Context& cm_context_of(Device& device) {
  if (device.cm_context == nullptr || device.cm_context->stale()) {
    if (device.cm_context != nullptr) close_unused_cm_contexts(*device.host);
    device.cm_context = &open_context(device);
    device.cm_context->owned_by_program = false;
  }
  return *device.cm_context;
}

void remove_ids_on(const Device& device) {
  for (const auto& [number, id] : state().bindings) {
    if (id->port == nullptr || id->port->device != &device) continue;
    if (id->phase == Phase::device_removed) continue;
    id->phase = Phase::device_removed;
    if (state().quirks.removal_is_announced) id->report(RDMA_CM_EVENT_DEVICE_REMOVAL);
  }
}

void Id::attach(Port& to) {
  port = &to;
  publish_device();
}

void Id::publish_device() {
  if (verbs != nullptr) return;
  port_num = port->number;
  Context& device_context = cm_context_of(*port->device);
  verbs = &device_context.context;
  depend_on(device_context);
}

Event& Id::report(rdma_cm_event_type type, int status, Bytes private_data) {
  static Event unheard;
  if (!alive || (deaf && type != RDMA_CM_EVENT_CONNECT_REQUEST)) return unheard;
  if (state().tracing) {
    state().trace("id " + std::to_string(local.port) + '>' + std::to_string(remote.port) + ' ' +
                  rdma_event_str(type) + ' ' + std::to_string(status));
  }
  EventChannel& destination = channel_of(*this);
  Event& queued = *destination.events.emplace_back(std::make_unique<Event>());
  queued.id = queued.charged_to = this;
  queued.event = type;
  queued.status = status;
  queued.private_data = std::move(private_data);
  destination.update_signal();
  if (destination.watcher) destination.watcher();
  return queued;
}

int Id::refusal(const Call& call) const {
  if (const int code = call.refusal(*this)) return code;
  return phase == Phase::device_removed ? ENXIO : 0;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  const Call call("rdma_create_event_channel");
  if (current_host().devices.empty()) return no_object(ENODEV);
  if (call.intercepted(current_host())) return no_object(EMFILE);
  auto& channel = state().make<EventChannel>("event channel", current_host());
  channel.fd = channel.signal.fd();
  return &channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const Call call("rdma_destroy_event_channel");
  auto& closing = *static_cast<EventChannel*>(channel);
  if (call.destroy(closing) == 0) closing.signal.close();
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  const Call call("rdma_create_id");
  if (channel == nullptr) return cm_result(call.misuse("synchronous ids are not modelled"));
  auto& parent = *static_cast<EventChannel*>(channel);
  if (const int code = call.refusal(parent)) return cm_result(code);
  auto& made = state().make<Id>("CM id", parent);
  made.channel = channel;
  made.context = context;
  made.ps = ps;
  made.qp_type = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
  *id = &made;
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  const Call call("rdma_destroy_id");
  auto& closing = *static_cast<Id*>(id);
  if (const int code = call.destroy(closing)) return cm_result(code);
  discard(closing);
  return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  const Call call("rdma_migrate_id");
  auto& moving = *static_cast<Id*>(id);
  if (const int code = moving.refusal(call)) return cm_result(code);
  if (moving.unacknowledged_events > 0) call.misuse("it would wait for ever for an event's ack");
  EventChannel& from = channel_of(moving);
  auto& to = *static_cast<EventChannel*>(channel);
  if (&from == &to) return 0;
  for (auto& event : from.events) {
    if (event->id == id) to.events.push_back(std::move(event));
  }
  std::erase(from.events, nullptr);
  from.update_signal();
  to.update_signal();
  std::erase(moving.parents, &from);
  --from.dependents;
  moving.depend_on(to);
  moving.channel = channel;
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const Call call("rdma_get_cm_event");
  auto& source = *static_cast<EventChannel*>(channel);
  if (!call.accepts(source)) return cm_result(EBADF);
  if (source.events.empty()) {
    source.signal.refuse_read("rdma_get_cm_event");
    return -1;
  }
  if (source.host->before_cm_event) source.host->before_cm_event();
  Event* next = source.events.front().release();
  source.events.pop_front();
  source.update_signal();
  ++next->charged_to->unacknowledged_events;
  prepare(*next);
  if (!next->private_data.empty()) {
    next->param.conn.private_data = next->private_data.data();
    next->param.conn.private_data_len = static_cast<std::uint8_t>(next->private_data.size());
  }
  *event = next;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const Call call("rdma_ack_cm_event");
  const std::unique_ptr<Event> acknowledged(static_cast<Event*>(event));
  --acknowledged->charged_to->unacknowledged_events;
  return 0;
}

ibv_context** rdma_get_devices(int* num_devices) {
  const Call call("rdma_get_devices");
  const Host& host = current_host();
  if (num_devices != nullptr) *num_devices = 0;
  // With no device left, librdmacm gives up before it releases anything.
  if (std::ranges::none_of(host.devices, &Device::present)) return no_object(ENODEV);
  close_unused_cm_contexts(host);
  auto** list = new ibv_context* [host.devices.size() + 1] {};
  int count = 0;
  for (Device* device : host.devices) {
    if (device->present) list[count++] = &cm_context_of(*device).context;
  }
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void rdma_free_devices(ibv_context** list) {
  const Lock lock;
  delete[] list;
}

}  // extern "C"
}  // namespace ibrelay::model
