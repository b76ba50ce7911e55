#include "kinds/tunnel/library/devices.hpp"

#include <fmt/core.h>

#include <cstring>

namespace ibrelay::host {
namespace {

std::nullptr_t fail_unsupported(const ibv_context* context, const std::string& what) {
  Device::find(context)->runtime.fail_unsupported(what);
  return nullptr;
}

/// A request can complete before its companion has had the ACK for its payload. If that ACK is
/// lost, the device reads the payload again, so the region must still be there.
void drain_payloads(Device& device) {
  Runtime::Guard guard = device.runtime.lock();
  for (Companion* companion : device.companions) {
    const std::scoped_lock lock(companion->cq.lock);
    companion->begin_drain_of_payloads();
  }
  device.runtime.wait_until(guard, [&device] {
    return std::ranges::count_if(device.companions, [](Companion* companion) {
             const std::scoped_lock lock(companion->cq.lock);
             return !companion->is_drained();
           }) == 0;
  });
}

}  // namespace

constinit GlobalHandleTable<Devices::Entry> Devices::contexts;

Devices::~Devices() {
  while (!entries_.empty()) release(entries_.begin()->second.device.context);
}

Devices::Entry& Devices::entry_of(const ibv_context* context) {
  return *contexts.entries.find(context);
}

ibv_context* Devices::adopt(ibv_context* context) {
  if (context == nullptr) return nullptr;
  const InternalCall internal;
  const std::scoped_lock lock(mutex_);
  try {
    Entry& entry = entries_.try_emplace(context, *this, runtime_, context).first->second;
    contexts.entries.set(context, &entry);
    wrap_extended_verbs(entry, *verbs_get_ctx(context));
    remove_extended_verbs(*verbs_get_ctx(context));
    return context;
  } catch (const Error& error) {
    ibv_close_device(context);
    errno = error.code();
    return nullptr;
  }
}

void Devices::release(ibv_context* context) {
  const Entry* entry = contexts.entries.find(context);
  if (entry == nullptr) return;
  if (entry->has_queues) qps_.forget(entry->device);
  const InternalCall internal;
  const std::scoped_lock lock(mutex_);
  contexts.entries.set(context, nullptr);
  entries_.erase(context);
}

void Devices::wrap_extended_verbs(Entry& entry, verbs_context& verbs) {
  const auto wrap = [](auto& operation, auto& kept, auto wrapper) {
    if (operation != nullptr) kept = std::exchange(operation, wrapper);
  };
  wrap(verbs.query_port, entry.query_port, query_port);
  wrap(verbs.query_device_ex, entry.query_device_ex, query_device_ex);
  wrap(verbs.create_qp_ex, entry.create_qp_ex, create_qp_ex);
  wrap(verbs.create_cq_ex, entry.create_cq_ex, create_cq_ex);
}

void Devices::remove_extended_verbs(verbs_context& verbs) {
  verbs.open_xrcd = [](ibv_context* context, ibv_xrcd_init_attr*) -> ibv_xrcd* {
    return fail_unsupported(context, "XRC");
  };
  verbs.context.ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type) -> ibv_mw* {
    return fail_unsupported(pd->context, "a memory window");
  };
  verbs.alloc_dm = [](ibv_context* context, ibv_alloc_dm_attr*) -> ibv_dm* {
    return fail_unsupported(context, "memory on the device");
  };
  verbs.alloc_null_mr = [](ibv_pd* pd) -> ibv_mr* {
    return fail_unsupported(pd->context, "a null MR");
  };
}

void Devices::mask_capabilities(ibv_device_attr& attributes) {
  attributes.device_cap_flags &= ~unsigned{
      IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
      IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_AUTO_PATH_MIG};
  attributes.max_mw = 0;
  attributes.max_sge = std::min<int>(attributes.max_sge, wire::max_segments);
  attributes.max_sge_rd = std::min<int>(attributes.max_sge_rd, wire::max_segments);
}

/// Reports only the basic attributes, since a tunnel supports none of the extensions: on-demand
/// paging, tag matching, device memory or clocks.
int Devices::query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                             ibv_device_attr_ex* attributes, std::size_t size) {
  const int code = entry_of(context).query_device_ex(context, input, attributes, size);
  if (code != 0 || InternalCall::is_active()) return code;
  ibv_device_attr_ex plain{.orig_attr = attributes->orig_attr};
  mask_capabilities(plain.orig_attr);
  plain.device_cap_flags_ex = plain.orig_attr.device_cap_flags;
  plain.phys_port_cnt_ex = plain.orig_attr.phys_port_cnt;
  std::memset(attributes, 0, size);
  std::memcpy(attributes, &plain, std::min(size, sizeof(plain)));
  return 0;
}

int Devices::query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes,
                        std::size_t size) {
  const Entry& entry = entry_of(context);
  const int code = entry.query_port(context, port, attributes, size);
  if (code == 0 && !InternalCall::is_active())
    entry.owner.views_.rewrite_port_attributes(context, port, *attributes);
  return code;
}

bool Devices::rewrite_gid(ibv_context* context, ibv_gid_entry& entry) const {
  const PortView* view = views_.find(context, entry.port_num);
  if (view == nullptr || !view->is_virtual()) return true;
  entry = {view->virtual_gid(), entry.gid_index, entry.port_num, IBV_GID_TYPE_IB};
  return entry.gid_index == 0;
}

ibv_mr* Devices::add(ibv_mr* region, const Registration& registration) {
  Device* device = region != nullptr ? Device::find(region->context) : nullptr;
  if (device == nullptr) return region;
  const InternalCall internal;
  try {
    device->regions.add(*region, registration);
    return region;
  } catch (const Error& error) {
    runtime_.warn(fmt::format("a tunnel registers memory twice, and the second time failed: {}",
                              error.what()));
    ibv_dereg_mr(region);
    errno = error.code();
    return nullptr;
  }
}

int Devices::deregister(ibv_mr* region) {
  const InternalCall internal;
  if (Device* device = Device::find(region->context)) {
    drain_payloads(*device);
    device->regions.remove(region->lkey);
  }
  return ibv_dereg_mr(region);
}

ibv_qp* Devices::create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  const InternalCall internal;
  ibv_qp* const qp = ibv_create_qp(pd, attributes);
  if (Entry* entry = qp != nullptr ? contexts.entries.find(pd->context) : nullptr) {
    entry->has_queues = true;
    qps_.add(entry->device, qp, attributes->cap, attributes->sq_sig_all != 0, false);
  }
  return qp;
}

ibv_qp* Devices::create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  const auto create = [&] { return entry_of(context).create_qp_ex(context, attributes); };
  return InternalCall::is_active() ? create() : create_qp_with(context, *attributes, create);
}

ibv_qp* Devices::create_qp_with(ibv_context* context, ibv_qp_init_attr_ex& attributes,
                                const std::function<ibv_qp*()>& create) {
  const bool is_extended = (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if (is_extended && (attributes.send_ops_flags & ~ExtendedQp::known_operations) != 0) {
    return fail_unsupported(context, "a QP for memory windows, TSO, flushes or atomic writes");
  }
  const InternalCall internal;
  ibv_qp* const qp = create();
  if (qp == nullptr) return nullptr;
  Entry& entry = entry_of(context);
  entry.has_queues = true;
  entry.owner.qps_.add(entry.device, qp, attributes.cap, attributes.sq_sig_all != 0, is_extended);
  return qp;
}

ibv_cq_ex* Devices::create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  return create_cq_with(context, *attributes, [&](ibv_cq_init_attr_ex* own) {
    return entry_of(context).create_cq_ex(context, own);
  });
}

ibv_cq_ex* Devices::create_cq_with(ibv_context* context, ibv_cq_init_attr_ex attributes,
                                   const std::function<ibv_cq_ex*(ibv_cq_init_attr_ex*)>& create) {
  if ((attributes.wc_flags & ~ExtendedCq::known_fields) != 0) {
    return fail_unsupported(context, "a CQ with timestamps, VLANs, flow tags or tag matching");
  }
  const InternalCall internal;
  // The library's thread also uses the CQ, for the companions that complete there.
  attributes.flags &= ~unsigned{IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
  ibv_cq_ex* const cq = create(&attributes);
  if (cq == nullptr) return nullptr;
  Entry& entry = entry_of(context);
  entry.has_queues = true;
  entry.owner.qps_.add(cq);
  return cq;
}

bool Devices::is_internal_event(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST: return event.element.qp->qp_context == internal_qp_context();
    default: return false;
  }
}

}  // namespace ibrelay::host
