#include "kinds/tunnel/library/device.hpp"

namespace ibrelay::host {
namespace {

constinit GlobalHandleTable<Device> devices;
constinit GlobalHandleTable<QpOps> qp_ops;

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad_wr) {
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

void Device::intercept(const ibv_qp* qp, QpOps* ops) {
  qp_ops.entries.set(qp, ops);
  context->ops.post_send = post_send;
  if (qp->qp_type == IBV_QPT_UD) context->ops.post_recv = post_recv;
}

QpOps* Device::ops_of(const ibv_qp* qp) { return qp_ops.entries.find(qp); }

}  // namespace ibrelay::host
