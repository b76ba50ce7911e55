// Opening and closing a Connection. Its blocking operations are in operations.cpp.
#include "ibrelay/connection.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <memory>
#include <string>

#include "address_lookup.hpp"
#include "deadline.hpp"
#include "reliability.hpp"

namespace ibrelay {
namespace {

constexpr std::size_t max_connect_data = 56;
constexpr std::size_t max_accept_data = 196;
constexpr std::size_t max_reject_data = 148;
constexpr int max_reads_in_flight = 16;
constexpr int rejected_by_peer = 28;

void check_private_data(std::string_view call, std::span<const std::byte> data, std::size_t limit) {
  if (data.size() <= limit) return;
  throw Error(call, EMSGSIZE, "send at most " + std::to_string(limit) + " bytes of private data");
}

void wait_for_resolution(const EventChannel& events, const detail::Deadline& deadline,
                         std::string_view call) {
  do {
    if (const std::optional<CmEvent> event = events.poll()) {
      const rdma_cm_event_type type = (*event)->event;
      if (type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_ROUTE_RESOLVED) return;
      throw Error(call, (*event)->status < 0 ? -(*event)->status : ENODEV);
    }
  } while (deadline.sleep_on(events->fd));
  throw Error(call, ETIMEDOUT);
}

detail::CmLink resolve_server(const Address& server, std::chrono::milliseconds timeout) {
  const detail::Deadline deadline(timeout);
  const auto step_timeout = std::max(deadline.remaining(), std::chrono::milliseconds(1));
  detail::CmLink link;
  link.cm_id = CmId(link.events, RDMA_PS_TCP);
  detail::AddressLookup lookup(link.cm_id, server, step_timeout);
  try {
    wait_for_resolution(link.events, deadline, "rdma_resolve_addr");
  } catch (const Error& error) {
    if (deadline.has_passed() || !lookup.try_again(link.cm_id, error.code())) throw;
    wait_for_resolution(link.events, deadline, "rdma_resolve_addr");
  }
  link.cm_id.resolve_route(step_timeout);
  wait_for_resolution(link.events, deadline, "rdma_resolve_route");
  return link;
}

Error opening_error(std::string_view call, const Address& peer, rdma_cm_event_type event,
                    int status) {
  const std::string name = peer.to_string();
  if (event == RDMA_CM_EVENT_REJECTED) {
    return {call, ECONNREFUSED,
            status == rejected_by_peer ? name + " rejected the request: see its log"
                                       : "check that a server listens on " + name + " (reason " +
                                             std::to_string(status) + ")"};
  }
  if (event == RDMA_CM_EVENT_UNREACHABLE) {
    return {call, ETIMEDOUT, "check that " + name + " is up and has an RDMA device"};
  }
  return {call, ECONNABORTED, std::string(rdma_event_str(event)) + " from " + name + ": try again"};
}

}  // namespace

Connection::Connection(const Address& server, const ConnectionOptions& options)
    : Connection(resolve_server(server, options.timeout), options) {}

Connection::Connection(detail::CmLink link, const ConnectionOptions& options)
    : CmLink(std::move(link)),
      Endpoint(cm_id->verbs, options.depths),
      options_(options),
      epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
  for (const int source : {events->fd, channel()->fd}) {
    epoll_event interest{.events = EPOLLIN};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source, &interest) != 0) {
      throw Error("epoll_ctl", errno);
    }
  }
  ibv_device_attr device{};
  if (const int code = ibv_query_device(cm_id->verbs, &device)) {
    throw Error("ibv_query_device", code);
  }
  reads_served_ = static_cast<std::uint8_t>(std::min(device.max_qp_rd_atom, max_reads_in_flight));
  reads_issued_ =
      static_cast<std::uint8_t>(std::min(device.max_qp_init_rd_atom, max_reads_in_flight));
  const QpTransition init = cm_id.transition_to(IBV_QPS_INIT);
  queue_pair().modify(init.attributes, init.mask);
}

Connection& Connection::operator=(Connection&& other) noexcept {
  if (this != &other) {
    std::destroy_at(this);  // Releases the parts in their proper order.
    std::construct_at(this, std::move(other));
  }
  return *this;
}

void Connection::take_request(const rdma_conn_param& request, std::vector<std::byte> private_data) {
  reads_served_ = std::min(reads_served_, request.responder_resources);
  reads_issued_ = std::min(reads_issued_, request.initiator_depth);
  peer_data_ = std::move(private_data);
  state_ = State::requested;
}

void Connection::connect(std::span<const std::byte> private_data) {
  require(State::prepared, "connect");
  check_private_data("connect", private_data, max_connect_data);
  cm_id.connect(parameters(private_data));
  state_ = State::opening;
  wait_until_open("connect");
}

void Connection::accept(std::span<const std::byte> private_data) {
  start_accept(private_data);
  wait_until_open("accept");
}

void Connection::start_accept(std::span<const std::byte> private_data) {
  require(State::requested, "accept");
  check_private_data("accept", private_data, max_accept_data);
  make_ready();
  cm_id.accept(parameters(private_data));
  state_ = State::opening;
}

void Connection::reject(std::span<const std::byte> private_data) {
  require(State::requested, "reject");
  check_private_data("reject", private_data, max_reject_data);
  cm_id.reject(private_data);
  state_ = State::closed;
}

void Connection::close() noexcept {
  if (state_ == State::closed) return;
  if (state_ == State::requested) rdma_reject(cm_id.get(), nullptr, 0);
  state_ = State::closed;
  queue_pair().fail();
  cm_id.disconnect();
}

void Connection::arm() {
  update();
  Endpoint::arm();
}

Connection::State Connection::update() {
  while (const std::optional<CmEvent> event = events.poll()) handle(*event);
  return state_;
}

void Connection::require(State state, std::string_view call) const {
  if (state_ == state) return;
  throw Error(call, EINVAL,
              "connect a new Connection once; accept or reject a Listener's request once");
}

rdma_conn_param Connection::parameters(std::span<const std::byte> private_data) const {
  return detail::parameters_for(queue_pair()->qp_num, {reads_served_, reads_issued_}, private_data);
}

void Connection::make_ready() const {
  detail::make_ready(queue_pair(), detail::transitions_of(cm_id),
                     {.min_rnr_timer = options_.min_rnr_timer,
                      .depths = detail::ReadDepths{reads_served_, reads_issued_}});
}

void Connection::handle(const CmEvent& event) {
  if (state_ == State::closed) return;
  if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE || event->event == RDMA_CM_EVENT_REJECTED) {
    peer_data_.assign(event.private_data().begin(), event.private_data().end());
  }
  switch (event->event) {
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      reads_issued_ = std::min(reads_issued_, event->param.conn.initiator_depth);
      make_ready();
      cm_id.establish();
      state_ = State::open;
      break;
    case RDMA_CM_EVENT_ESTABLISHED: state_ = State::open; break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: break;
    default:
      close_reason_ = event->event;
      ending_status_ = event->status;
      close();
  }
}

void Connection::wait_until_open(std::string_view call) {
  const detail::Deadline deadline(options_.timeout);
  while (update() == State::opening) {
    if (deadline.sleep_on(events->fd)) continue;
    close_reason_ = RDMA_CM_EVENT_UNREACHABLE;
    close();
  }
  // A disconnect is not an error here: the peer may have sent its messages and closed already, and
  // they can still be received.
  if (state_ == State::open || close_reason_ == RDMA_CM_EVENT_DISCONNECTED) return;
  throw opening_error(call, cm_id.peer_address(), close_reason_, ending_status_);
}

}  // namespace ibrelay
