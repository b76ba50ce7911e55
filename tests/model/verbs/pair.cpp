#include "pair.hpp"

#include <poll.h>

#include <stdexcept>

namespace ibrelay::verbs_cases {

void await(const std::function<bool()>& condition) {
  for (int milliseconds = 0; !condition(); ++milliseconds) {
    if (milliseconds == 60'000) throw std::runtime_error("waited a minute in vain");
    pass_a_millisecond();
  }
}

void let_things_settle() {
  for (int milliseconds = 0; milliseconds < 100; ++milliseconds) pass_a_millisecond();
}

bool is_readable(int descriptor) {
  pollfd watched{descriptor, POLLIN};
  return poll(&watched, 1, 0) == 1;
}

CmEvent End::expect(rdma_cm_event_type type) const {
  await([&] { return is_readable(channel->fd); });
  std::optional<CmEvent> event = channel.poll();
  if (!event) throw std::runtime_error("the channel was readable, but had no event");
  if ((*event)->event != type) throw std::runtime_error(rdma_event_str((*event)->event));
  return std::move(*event);
}

void End::make_queue_pair() {
  domain = ProtectionDomain(id->verbs);
  region = MemoryRegion(domain, std::as_writable_bytes(std::span(memory)),
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                            IBV_ACCESS_REMOTE_ATOMIC);
  notifications = CompletionChannel(id->verbs);
  queue = CompletionQueue(id->verbs, 8, notifications.get());
  qp = QueuePair(domain, {.send_cq = queue.get(),
                          .recv_cq = queue.get(),
                          .cap = {4, 4, 1, 1},
                          .qp_type = id->qp_type});
  const QpTransition initial = id.transition_to(IBV_QPS_INIT);
  qp.modify(initial.attributes, initial.mask);
}

void End::ready_queue_pair() const {
  if (id->qp_type == IBV_QPT_UD) {
    qp.modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    qp.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return;
  }
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    QpTransition transition = id.transition_to(state);
    if (adjust) adjust(transition.attributes);
    qp.modify(transition.attributes, transition.mask);
  }
}

std::uint64_t End::address(std::size_t offset) const {
  return reinterpret_cast<std::uintptr_t>(memory.data()) + offset;
}

void End::receive(std::uint64_t work_id, std::size_t offset, std::uint32_t length) const {
  ibv_sge entry{address(offset), length, region->lkey};
  ibv_recv_wr request{.wr_id = work_id, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int code = ibv_post_recv(qp.get(), &request, &refused)) {
    throw Error("ibv_post_recv", code);
  }
}

void End::post(ibv_send_wr request, std::size_t offset, std::uint32_t length) const {
  ibv_sge entry{address(offset), length, region->lkey};
  request.sg_list = &entry;
  request.num_sge = length == 0 ? 0 : 1;
  if (request.send_flags == 0) request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (const int code = ibv_post_send(qp.get(), &request, &refused)) {
    throw Error("ibv_post_send", code);
  }
}

ibv_wc End::completion() const {
  ibv_wc result{};
  await([&] { return ibv_poll_cq(queue.get(), 1, &result) == 1; });
  return result;
}

bool End::has_no_completion() const {
  let_things_settle();
  ibv_wc unwanted{};
  return ibv_poll_cq(queue.get(), 1, &unwanted) == 0;
}

ibv_qp_attr End::attributes() const {
  ibv_qp_attr result{};
  ibv_qp_init_attr initial{};
  if (const int code = ibv_query_qp(qp.get(), &result, IBV_QP_STATE, &initial)) {
    throw Error("ibv_query_qp", code);
  }
  return result;
}

Pair::Pair(rdma_port_space port_space) : listener(server.channel, port_space) {
  constexpr std::chrono::seconds patience(20);
  listener.bind(Address::resolve(local_address(), 0).front());
  listener.listen(1);
  client.id = CmId(client.channel, port_space);
  client.id.resolve_address({}, listener.local_address(), patience);
  std::ignore = client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  client.id.resolve_route(patience);
  std::ignore = client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  client.make_queue_pair();
}

CmEvent Pair::request(rdma_conn_param parameters) {
  parameters.qp_num = client.qp->qp_num;
  client.id.connect(parameters);
  CmEvent event = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  server.id = CmId(event->id);
  server.make_queue_pair();
  return event;
}

CmEvent Pair::accept(rdma_conn_param parameters) {
  server.ready_queue_pair();
  parameters.qp_num = server.qp->qp_num;
  server.id.accept(parameters);
  const bool lookup = client.id->qp_type == IBV_QPT_UD;
  CmEvent event =
      client.expect(lookup ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
  client.ready_queue_pair();
  return event;
}

void Pair::establish() {
  client.id.establish();
  std::ignore = server.expect(RDMA_CM_EVENT_ESTABLISHED);
}

void Pair::connect() {
  request();
  accept();
  establish();
}

}  // namespace ibrelay::verbs_cases
