// Devices, their attributes and their asynchronous events.

#include <arpa/inet.h>

#include <utility>

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

Port* port_of(ibv_context* handle, std::uint32_t number) {
  Device& device = Context::of(handle).device();
  return number >= 1 && number <= device.ports.size() ? &device.port(number) : nullptr;
}

int query_port(ibv_context* handle, std::uint8_t number, ibv_port_attr* attributes, std::size_t) {
  const Call call("ibv_query_port");
  if (const int code = call.refusal(Context::of(handle))) return code;
  const Port* port = port_of(handle, number);
  if (port == nullptr) return EINVAL;
  *attributes = {.state = port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                 .max_mtu = IBV_MTU_4096,
                 .active_mtu = port->device->spec.mtu,
                 .gid_tbl_len = static_cast<int>(port->gids.size()),
                 .max_msg_sz = 1U << 30,
                 .pkey_tbl_len = static_cast<std::uint16_t>(port->partitions.size()),
                 .lid = port->lid,
                 .active_width = port->device->spec.active_width,
                 .active_speed = port->device->spec.active_speed,
                 .link_layer = static_cast<std::uint8_t>(
                     port->is_infiniband() ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET)};
  return 0;
}

Object* subject_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return static_cast<Cq*>(event.element.cq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return static_cast<Qp*>(event.element.qp);
    default: return nullptr;
  }
}

}  // namespace

void Context::raise(const ibv_async_event& event, Object* subject) {
  if (state().tracing)
    state().trace(device().spec.name + ": " + ibv_event_type_str(event.event_type));
  events.push_back({event, subject});
  signal.set(true);
}

void Context::forget_events_of(const Object& subject) {
  if (events.empty()) return;
  std::erase_if(events, [&](const Event& event) { return event.subject == &subject; });
  signal.set(!events.empty());
}

Context& open_context(Device& device) {
  auto& opened = state().make<Context>("context", *device.host);
  opened.origin = &opened;
  opened.device_index = device.index;
  opened.sz = sizeof(verbs_context);
  opened.query_port = query_port;
  opened.create_qp_ex = create_queue_pair;
  opened.context = {.device = &device,
                    .cmd_fd = -1,
                    .async_fd = opened.signal.fd(),
                    .num_comp_vectors = 1,
                    .abi_compat = __VERBS_ABI_IS_EXTENDED};  // NOLINT(performance-no-int-to-ptr)
  install_completion_operations(opened);
  install_posting_operations(opened);
  if (device.spec.card.name == mlx5.name) install_thread_operations(opened);
  if (device.spec.xrc) install_xrc_operations(opened);
  ++device.open_contexts;
  return opened;
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  const Call call("ibv_get_device_list");
  Host& host = current_host();
  const Device* const skipped = std::exchange(host.skipped_by_next_list, nullptr);
  auto** list = new ibv_device* [host.devices.size() + 1] {};
  int count = 0;
  for (Device* device : host.devices) {
    if (device->present && device != skipped) list[count++] = device;
  }
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  const Lock lock;
  delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

int ibv_get_device_index(ibv_device* device) {
  const Lock lock;
  return static_cast<Device*>(device)->index;
}

ibv_context* ibv_open_device(ibv_device* device) {
  const Call call("ibv_open_device");
  auto& wanted = *static_cast<Device*>(device);
  if (!wanted.present) return no_object(ENODEV);
  if (call.intercepted(*wanted.host)) return no_object(ENOMEM);
  return &open_context(wanted).context;
}

int ibv_close_device(ibv_context* context) {
  const Call call("ibv_close_device");
  Context& closing = Context::of(context);
  if (const int code = call.destroy(closing)) return cm_result(code);
  closing.signal.close();
  --closing.device().open_contexts;
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const Call call("ibv_query_device");
  if (const int code = call.refusal(Context::of(context))) return code;
  const DeviceSpec& spec = Context::of(context).device().spec;
  *device_attr = {.max_mr_size = UINT64_MAX,
                  .vendor_id = spec.card.vendor_id,
                  .max_qp = 1 << 18,
                  .max_qp_wr = spec.card.max_qp_wr,
                  .device_cap_flags = spec.xrc ? unsigned{IBV_DEVICE_XRC} : 0U,
                  .max_sge = 16,
                  .max_sge_rd = 16,
                  .max_cq = 1 << 18,
                  .max_cqe = spec.max_cqe,
                  .max_mr = 1 << 20,
                  .max_pd = 1 << 20,
                  .max_qp_rd_atom = spec.max_rd_atomic,
                  .max_qp_init_rd_atom = spec.max_rd_atomic,
                  .atomic_cap = IBV_ATOMIC_HCA,
                  .max_mcast_grp = 1024,
                  .max_ah = 1 << 20,
                  .max_srq = 1024,
                  .max_srq_wr = spec.card.max_qp_wr,
                  .max_srq_sge = 16,
                  .phys_port_cnt = spec.ports};
  return 0;
}

// verbs.h names this symbol, but calls it only for a context that is not extended.
int(ibv_query_port)(ibv_context*, std::uint8_t, _compat_ibv_port_attr*) {
  return Call("ibv_query_port").misuse("the macro in verbs.h was bypassed");
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs chose the name
int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t, std::size_t) {
  const Call call("ibv_query_gid_ex");
  if (const int code = call.refusal(Context::of(context))) return code;
  const Port* port = port_of(context, port_num);
  if (port == nullptr || gid_index >= port->gids.size()) return EINVAL;
  const std::optional<Gid>& gid = port->gids[gid_index];
  if (!gid) return ENODATA;
  *entry = {to_ibv_gid(*gid), gid_index, port_num, IBV_GID_TYPE_ROCE_V2, 0};
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): likewise
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t, std::size_t) {
  const Call call("ibv_query_gid_table");
  if (const int code = call.refusal(Context::of(context))) return -code;
  std::size_t count = 0;
  for (std::uint32_t number = 1; const Port* port = port_of(context, number); ++number) {
    for (std::uint32_t index = 0; index < port->gids.size(); ++index) {
      const std::optional<Gid>& gid = port->gids[index];
      if (!gid) continue;
      if (count == max_entries) return -EINVAL;
      entries[count++] = {to_ibv_gid(*gid), index, number, IBV_GID_TYPE_ROCE_V2, 0};
    }
  }
  return static_cast<ssize_t>(count);
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  ibv_gid_entry entry{};
  const int code =
      ibv_query_gid_ex(context, port_num, static_cast<std::uint32_t>(index), &entry, 0);
  *gid = entry.gid;
  return cm_result(code == ENODATA ? 0 : code);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  const Call call("ibv_query_pkey");
  if (const int code = call.refusal(Context::of(context))) return cm_result(code);
  const Port* port = port_of(context, port_num);
  const auto position = static_cast<std::size_t>(index);
  if (port == nullptr || position >= port->partitions.size()) return cm_result(EINVAL);
  *pkey = htons(port->partitions[position]);
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Call call("ibv_get_async_event");
  Context& source = Context::of(context);
  if (!call.accepts(source)) return cm_result(EBADF);
  if (source.events.empty()) {
    source.signal.refuse_read("ibv_get_async_event");
    return -1;
  }
  *event = source.events.front().event;
  if (Object* subject = source.events.front().subject) ++subject->unacknowledged_events;
  source.events.pop_front();
  source.signal.set(!source.events.empty());
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const Call call("ibv_ack_async_event");
  if (Object* subject = subject_of(*event)) --subject->unacknowledged_events;
}

}  // extern "C"
}  // namespace ibrelay::model
