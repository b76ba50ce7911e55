#include "ibrelay/cm.hpp"

#include "ibrelay/verbs.hpp"

namespace ibrelay {
namespace {

void check_cm(int result, std::string_view call) {
  if (result != 0) throw Error(call, errno);
}

rdma_cm_id* create_id(const EventChannel& channel, rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  return rdma_create_id(channel.get(), &id, nullptr, space) == 0 ? id : nullptr;
}

}  // namespace

std::span<const std::byte> CmEvent::private_data() const noexcept {
  // rdma_conn_param and rdma_ud_param both begin with these two fields.
  const rdma_conn_param& parameters = get()->param.conn;
  if (parameters.private_data == nullptr) return {};
  return {static_cast<const std::byte*>(parameters.private_data), parameters.private_data_len};
}

EventChannel::EventChannel() : Handle(rdma_create_event_channel(), "rdma_create_event_channel") {
  set_nonblocking(get()->fd);
}

std::optional<CmEvent> EventChannel::poll() const {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(get(), &event) == 0) return CmEvent(event);
  if (errno == EAGAIN || errno == EINTR) return std::nullopt;
  throw Error("rdma_get_cm_event", errno);
}

CmId::CmId(const EventChannel& channel, rdma_port_space space)
    : Handle(create_id(channel, space), "rdma_create_id") {}

void CmId::bind(Address address) const {
  check_cm(rdma_bind_addr(get(), address.get()), "rdma_bind_addr");
}

void CmId::listen(int backlog) const { check_cm(rdma_listen(get(), backlog), "rdma_listen"); }

void CmId::resolve_address(Address source, Address destination,
                           std::chrono::milliseconds timeout) const {
  sockaddr* from = source.family() == AF_UNSPEC ? nullptr : source.get();
  check_cm(rdma_resolve_addr(get(), from, destination.get(), static_cast<int>(timeout.count())),
           "rdma_resolve_addr");
}

void CmId::resolve_route(std::chrono::milliseconds timeout) const {
  check_cm(rdma_resolve_route(get(), static_cast<int>(timeout.count())), "rdma_resolve_route");
}

void CmId::set_type_of_service(std::uint8_t type_of_service) const {
  check_cm(rdma_set_option(get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type_of_service,
                           sizeof(type_of_service)),
           "rdma_set_option");
}

void CmId::connect(rdma_conn_param parameters) const {
  check_cm(rdma_connect(get(), &parameters), "rdma_connect");
}

void CmId::accept(rdma_conn_param parameters) const {
  check_cm(rdma_accept(get(), &parameters), "rdma_accept");
}

void CmId::reject(std::span<const std::byte> private_data) const {
  check_cm(rdma_reject(get(), private_data.data(), static_cast<std::uint8_t>(private_data.size())),
           "rdma_reject");
}

void CmId::establish() const { check_cm(rdma_establish(get()), "rdma_establish"); }

bool CmId::disconnect() const noexcept { return rdma_disconnect(get()) == 0; }

QpTransition CmId::transition_to(ibv_qp_state state) const {
  QpTransition transition{.attributes = {.qp_state = state}};
  check_cm(rdma_init_qp_attr(get(), &transition.attributes, &transition.mask), "rdma_init_qp_attr");
  return transition;
}

}  // namespace ibrelay
