// Shared receive queues, and the XRC domains and QPs that processes share.

#include <fcntl.h>
#include <sys/stat.h>

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

std::shared_ptr<XrcDomain> existing_domain(const XrcDomain& wanted) {
  for (const auto& known : state().xrc_domains) {
    auto domain = known.lock();
    if (domain && domain->device == wanted.device && domain->inode == wanted.inode) return domain;
  }
  return nullptr;
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attributes) {
  const Call call("ibv_open_xrcd");
  if (const int code = call.refusal(Context::of(context))) return no_object(code);
  constexpr std::uint32_t needed = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
  if (attributes->comp_mask != needed) return no_object(EINVAL);

  XrcDomain wanted{.device = &Context::of(context).device()};
  std::shared_ptr<XrcDomain> domain;
  if (attributes->fd != -1) {
    struct stat file {};
    if (fstat(attributes->fd, &file) != 0) return no_object(EBADF);
    wanted.inode = {file.st_dev, file.st_ino};
    domain = existing_domain(wanted);
    if (!domain && (attributes->oflags & O_CREAT) == 0) return no_object(EAGAIN);
    if (domain && (attributes->oflags & O_EXCL) != 0) return no_object(EINVAL);
  }
  if (!domain) {
    domain = std::make_shared<XrcDomain>(wanted);
    state().xrc_domains.push_back(domain);
  }
  auto& xrcd = state().make<Xrcd>("XRC domain", Context::of(context));
  xrcd.context = context;
  xrcd.domain = domain;
  return &xrcd;
}

int close_xrcd(ibv_xrcd* handle) {
  const Call call("ibv_close_xrcd");
  auto& xrcd = *static_cast<Xrcd*>(handle);
  if (const int code = call.destroy(xrcd)) return code;
  xrcd.domain.reset();
  return 0;
}

Srq* make_srq(const Call& call, ibv_pd* pd, void* user_context, const ibv_srq_attr& size) {
  auto& domain = *static_cast<Pd*>(pd);
  if (const int code = call.refusal(domain)) return no_object(code);
  const auto deepest = static_cast<std::uint32_t>(domain.origin->device().spec.card.max_qp_wr);
  if (size.max_wr == 0 || size.max_wr > deepest) return no_object(EINVAL);
  auto& srq = state().make<Srq>("SRQ", domain);
  static_cast<ibv_srq&>(srq) = {pd->context, user_context, pd};
  srq.queue.slots.capacity = size.max_wr;
  srq.queue.max_sge = size.max_sge;
  srq.number = ++state().last_number;
  state().shared_queues[srq.number] = &srq;
  return &srq;
}

ibv_srq* create_xrc_srq(ibv_context*, ibv_srq_init_attr_ex* attributes) {
  const Call call("ibv_create_srq_ex");
  constexpr std::uint32_t needed =
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  if (attributes->comp_mask != needed || attributes->srq_type != IBV_SRQT_XRC) {
    return no_object(EINVAL);
  }
  Srq* srq = make_srq(call, attributes->pd, attributes->srq_context, attributes->attr);
  if (srq == nullptr) return nullptr;
  auto& xrcd = *static_cast<Xrcd*>(attributes->xrcd);
  srq->domain = xrcd.domain.get();
  srq->cq = static_cast<Cq*>(attributes->cq);
  srq->depend_on(xrcd);
  srq->depend_on(*srq->cq);
  return srq;
}

int get_srq_num(ibv_srq* handle, std::uint32_t* number) {
  const Call call("ibv_get_srq_num");
  const auto& srq = *static_cast<Srq*>(handle);
  if (!call.accepts(srq) || srq.domain == nullptr) return EOPNOTSUPP;
  *number = srq.number;
  return 0;
}

ibv_qp* open_qp(ibv_context*, ibv_qp_open_attr* attributes) {
  const Call call("ibv_open_qp");
  constexpr std::uint32_t needed =
      IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if ((attributes->comp_mask & needed) != needed) return no_object(EINVAL);
  auto& xrcd = *static_cast<Xrcd*>(attributes->xrcd);
  if (const int code = call.refusal(xrcd)) return no_object(code);
  Qp* shared = state().queue_pair(attributes->qp_num);
  if (attributes->qp_type != IBV_QPT_XRC_RECV || !shared || shared->domain != xrcd.domain.get()) {
    return no_object(EINVAL);
  }
  return &make_xrc_handle(xrcd, *shared, attributes->qp_context);
}

}  // namespace

Qp& make_xrc_handle(Xrcd& xrcd, Qp& shared, void* user_context) {
  auto& handle = state().make<Qp>("QP", xrcd);
  handle.context = xrcd.context;
  handle.qp_context = user_context;
  handle.qp_type = IBV_QPT_XRC_RECV;
  handle.qp_num = shared.qp_num;
  handle.shared = &shared;
  handle.depend_on(shared);
  return handle;
}

void install_xrc_operations(Context& context) {
  context.open_xrcd = open_xrcd;
  context.close_xrcd = close_xrcd;
  context.create_srq_ex = create_xrc_srq;
  context.get_srq_num = get_srq_num;
  context.open_qp = open_qp;
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return make_srq(Call("ibv_create_srq"), pd, srq_init_attr->srq_context, srq_init_attr->attr);
}

int ibv_destroy_srq(ibv_srq* srq) {
  const Call call("ibv_destroy_srq");
  auto& closing = *static_cast<Srq*>(srq);
  if (const int code = call.destroy(closing)) return code;
  for (ReceiveWork& work : closing.queue.posted) work.buffer.release();
  state().shared_queues.erase(closing.number);
  wake_senders(closing.queue);
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
