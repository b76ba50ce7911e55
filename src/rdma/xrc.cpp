#include "ibrelay/xrc.hpp"

#include <fcntl.h>

#include "ibrelay/connection.hpp"
#include "ibrelay/descriptor.hpp"
#include "reliability.hpp"

namespace ibrelay {
namespace {

Descriptor open_domain_file(const std::string& path) {
  const std::string call = "open " + path;
  return {open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR), call};
}

bool is_connectx(ibv_context* context) {
  ibv_device_attr attributes{};
  return ibv_query_device(context, &attributes) == 0 && attributes.vendor_id == 0x02c9;
}

ibv_xrcd* open_xrc_domain(ibv_context* context, const Descriptor& file) {
  ibv_xrcd_init_attr attributes{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                .fd = file.get(),
                                .oflags = O_CREAT};
  if (ibv_xrcd* domain = ibv_open_xrcd(context, &attributes)) return domain;
  if (errno != EOPNOTSUPP && errno != ENOSYS) throw Error("ibv_open_xrcd", errno);
  throw Error("ibv_open_xrcd", EOPNOTSUPP,
              std::string(ibv_get_device_name(context->device)) +
                  " has no XRC: use a Connection to each process, or a device for which "
                  "ibv_devinfo -v lists XRC");
}

}  // namespace

int detail::close_xrc_domain(ibv_xrcd* domain) { return ibv_close_xrcd(domain); }

XrcDomain::XrcDomain(ibv_context* context, const std::string& path)
    : XrcDomain(context, open_domain_file(path)) {}

XrcDomain::XrcDomain(ibv_context* context, Descriptor file)
    : Handle(open_xrc_domain(context, file), "ibv_open_xrcd"), file_(std::move(file)) {}

XrcReceivePair& XrcReceivePair::operator=(XrcReceivePair other) noexcept {
  std::swap<QueuePair>(*this, other);
  std::swap(own_context_, other.own_context_);
  return *this;
}

XrcReceivePair::~XrcReceivePair() {
  if (own_context_) release();
}

XrcReceivePair XrcReceivePair::create(const XrcDomain& domain) {
  ibv_qp_init_attr_ex attributes{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain.get()};
  return {ibv_create_qp_ex(domain->context, &attributes), "ibv_create_qp_ex"};
}

XrcReceivePair XrcReceivePair::open(const XrcDomain& domain, std::uint32_t number) {
  Context own_context;
  ibv_xrcd* xrcd = domain.get();
  if (is_connectx(domain->context)) {
    own_context = Context(ibv_get_device_name(domain->context->device));
    xrcd = open_xrc_domain(own_context.get(), domain.file_);
  }
  ibv_qp_open_attr attributes{
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = number,
      .xrcd = xrcd,
      .qp_type = IBV_QPT_XRC_RECV};
  XrcReceivePair pair(ibv_open_qp(xrcd->context, &attributes), "ibv_open_qp");
  pair.own_context_ = std::move(own_context);
  return pair;
}

XrcInbox::XrcInbox(const XrcDomain& domain, const ProtectionDomain& memory_domain,
                   std::uint32_t depth)
    : channel_(domain->context),
      receives_(channel_, depth),
      queue_(domain->context, {.attr = {.max_wr = depth, .max_sge = 1},
                               .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                            IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                               .srq_type = IBV_SRQT_XRC,
                               .pd = memory_domain.get(),
                               .xrcd = domain.get(),
                               .cq = receives_.get()}) {}

std::uint32_t XrcInbox::number() const {
  std::uint32_t result = 0;
  if (const int code = ibv_get_srq_num(queue_.get(), &result)) throw Error("ibv_get_srq_num", code);
  return result;
}

void XrcInbox::post_receive(RegisteredSpan memory, std::uint64_t id) {
  ibv_recv_wr request{.wr_id = id};
  ibv_sge element{};
  detail::attach(request, element, memory);
  ibv_recv_wr* failed = nullptr;
  receives_.post("ibv_post_srq_recv",
                 [&] { return ibv_post_srq_recv(queue_.get(), &request, &failed); });
}

void XrcInbox::arm() const {
  channel_.clear();
  receives_.arm();
}

void connect_xrc(const QueuePair& pair, const XrcPath& path) {
  const bool receives = pair->qp_type == IBV_QPT_XRC_RECV;
  constexpr unsigned remote_access =
      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  ibv_qp_attr attributes{.path_mtu = path.mtu,
                         .rq_psn = path.first_packet_number,
                         .sq_psn = path.first_packet_number,
                         .dest_qp_num = path.peer_qp_number,
                         .qp_access_flags = receives ? remote_access : 0,
                         .ah_attr = path.address,
                         .max_rd_atomic = 1,
                         .max_dest_rd_atomic = 1,
                         .port_num = path.address.port_num};
  const auto to = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return QpTransition{attributes, IBV_QP_STATE | mask};
  };
  // Each end may be given only the attributes of its own half of a connection.
  const int responder = receives ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0;
  const int requester =
      receives ? 0 : IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  const int path_mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  detail::make_ready(pair,
                     {to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
                      to(IBV_QPS_RTR, path_mask | responder),
                      to(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_SQ_PSN | requester)},
                     {.min_rnr_timer = ConnectionOptions{}.min_rnr_timer});
}

}  // namespace ibrelay
