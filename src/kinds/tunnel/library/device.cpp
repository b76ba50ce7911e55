#include "kinds/tunnel/library/device.hpp"

namespace ibrelay::host {
namespace {

constinit LastingDirectory<Device> devices;
constinit LastingDirectory<Poster> posters;

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
  if (Poster* poster = posters.entries.find(qp)) return poster->post_send(request, refused);
  return Device::find(qp->context)->provider.post_send(qp, request, refused);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const auto provider = Device::find(qp->context)->provider.post_recv;
  Poster* poster = qp->qp_type == IBV_QPT_UD ? posters.entries.find(qp) : nullptr;
  return poster != nullptr ? poster->post_recv(request, refused) : provider(qp, request, refused);
}

}  // namespace

Device::Device(Core& its_core, ibv_context* its_context)
    : core(its_core), context(its_context), provider(context->ops), regions(context) {
  if (const int code = ibv_query_device(context, &limits)) throw Error("ibv_query_device", code);
  devices.entries.set(context, this);
}

Device::~Device() {
  context->ops = provider;
  devices.entries.set(context, nullptr);
}

Device* Device::find(const ibv_context* context) { return devices.entries.find(context); }

void Device::divert(const ibv_qp* qp, Poster* poster) {
  posters.entries.set(qp, poster);
  context->ops.post_send = post_send;
  if (qp->qp_type == IBV_QPT_UD) context->ops.post_recv = post_recv;
}

Poster* Device::poster_of(const ibv_qp* qp) { return posters.entries.find(qp); }

}  // namespace ibrelay::host
