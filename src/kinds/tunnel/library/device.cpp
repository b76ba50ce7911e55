#include "kinds/tunnel/library/device.hpp"

namespace ibrelay::host {
namespace {

constinit GlobalHandleTable<Device> devices;
constinit GlobalHandleTable<QpOps> qp_ops;

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad_wr);

/// UCX's fence reads through a key that only DEVX can make. Without DEVX it posts the read all the
/// same, with the value that stands for no key, and the QP fails.
bool is_flush_without_key(const ibv_send_wr& request) {
  constexpr std::uint32_t no_flush_key = 0xff;
  return request.opcode == IBV_WR_RDMA_READ && request.wr.rdma.rkey == no_flush_key &&
         request.wr.rdma.remote_addr == 0 && request.num_sge != 0 && request.next == nullptr;
}

/// An empty read needs no key, and also completes only after all that is before it.
[[gnu::cold, gnu::noinline]] int post_as_empty(ibv_qp* qp, ibv_send_wr* request,
                                               ibv_send_wr** bad_wr) {
  ibv_send_wr empty = *request;
  empty.num_sge = 0;
  const int code = post_send(qp, &empty, bad_wr);
  if (code != 0) *bad_wr = request;
  return code;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad_wr) {
  if (is_flush_without_key(*request)) [[unlikely]] {
    return post_as_empty(qp, request, bad_wr);
  }
  if (QpOps* ops = qp_ops.entries.find(qp)) return ops->post_send(request, bad_wr);
  return Device::find(qp->context)->provider.post_send(qp, request, bad_wr);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad_wr) {
  const auto provider = Device::find(qp->context)->provider.post_recv;
  QpOps* ops = qp->qp_type == IBV_QPT_UD ? qp_ops.entries.find(qp) : nullptr;
  return ops != nullptr ? ops->post_recv(request, bad_wr) : provider(qp, request, bad_wr);
}

}  // namespace

Device::Device(Runtime& its_runtime, ibv_context* its_context)
    : runtime(its_runtime), context(its_context), provider(context->ops), regions(context) {
  if (const int code = ibv_query_device(context, &limits)) throw Error("ibv_query_device", code);
  devices.entries.set(context, this);
}

Device::~Device() {
  context->ops = provider;
  devices.entries.set(context, nullptr);
}

Device* Device::find(const ibv_context* context) { return devices.entries.find(context); }

void Device::intercept_sends() const { context->ops.post_send = post_send; }

void Device::intercept(const ibv_qp* qp, QpOps* ops) {
  qp_ops.entries.set(qp, ops);
  intercept_sends();
  if (qp->qp_type == IBV_QPT_UD) context->ops.post_recv = post_recv;
}

QpOps* Device::ops_of(const ibv_qp* qp) { return qp_ops.entries.find(qp); }

}  // namespace ibrelay::host
