#include "ibrelay/verbs.hpp"

#include <fcntl.h>

namespace ibrelay {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_), ibv_free_device_list) {}

  [[nodiscard]] std::span<ibv_device*> devices() const {
    return {list_.get(), list_ ? static_cast<std::size_t>(count_) : 0};
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (ibv_device* device : devices()) names.emplace_back(ibv_get_device_name(device));
    return names;
  }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list_;
};

/// Linux lists devices by position, one call each, and so skips one if an earlier one is removed
/// meanwhile. A list is therefore trusted only when the one before it was the same.
DeviceList stable_device_list() {
  std::vector<std::string> earlier = DeviceList().names();
  while (true) {
    DeviceList list;
    if (list.names() == earlier) return list;
    earlier = list.names();
  }
}

ibv_context* open_by_name(std::string_view name) {
  const DeviceList list = stable_device_list();
  for (ibv_device* device : list.devices()) {
    if (name != ibv_get_device_name(device)) continue;
    if (ibv_context* context = ibv_open_device(device)) return context;
    throw Error("ibv_open_device", errno);
  }
  throw Error("ibv_open_device", ENODEV);
}

}  // namespace

std::vector<std::string> device_names() { return stable_device_list().names(); }

Context::Context(std::string_view device_name)
    : Handle(open_by_name(device_name), "ibv_open_device") {}

ibv_device_attr Context::query_device() const {
  ibv_device_attr attributes{};
  if (const int code = ibv_query_device(get(), &attributes)) throw Error("ibv_query_device", code);
  return attributes;
}

ibv_port_attr Context::query_port(std::uint8_t port) const {
  ibv_port_attr attributes{};
  if (const int code = ibv_query_port(get(), port, &attributes)) {
    throw Error("ibv_query_port", code);
  }
  return attributes;
}

ProtectionDomain::ProtectionDomain(ibv_context* context)
    : Handle(ibv_alloc_pd(context), "ibv_alloc_pd") {}

MemoryRegion::MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> bytes,
                           unsigned access)
    : Handle(ibv_reg_mr(domain.get(), bytes.data(), bytes.size(), access), "ibv_reg_mr") {}

CompletionChannel::CompletionChannel(ibv_context* context)
    : Handle(ibv_create_comp_channel(context), "ibv_create_comp_channel") {
  set_nonblocking(get()->fd);
}

bool CompletionChannel::clear() const noexcept {
  bool notified = false;
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(get(), &queue, &unused) == 0) {
    ibv_ack_cq_events(queue, 1);
    notified = true;
  }
  return notified;
}

CompletionQueue::CompletionQueue(ibv_context* context, int entries, ibv_comp_channel* channel,
                                 int completion_vector)
    : Handle(ibv_create_cq(context, entries, nullptr, channel, completion_vector),
             "ibv_create_cq") {}

QueuePair::QueuePair(const ProtectionDomain& domain, ibv_qp_init_attr attributes)
    : Handle(ibv_create_qp(domain.get(), &attributes), "ibv_create_qp") {}

void QueuePair::modify(ibv_qp_attr attributes, int mask) const {
  if (const int code = ibv_modify_qp(get(), &attributes, mask)) throw Error("ibv_modify_qp", code);
}

bool QueuePair::fail() const noexcept {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  return ibv_modify_qp(get(), &attributes, IBV_QP_STATE) == 0;
}

AddressHandle::AddressHandle(const ProtectionDomain& domain, ibv_ah_attr attributes)
    : Handle(ibv_create_ah(domain.get(), &attributes), "ibv_create_ah") {}

void set_nonblocking(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) < 0) throw Error("fcntl", errno);
}

}  // namespace ibrelay
