#include "kinds/sockets/udp_acceptor.hpp"

#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/nfs3.hpp"
#include "kinds/sockets/udp_flow.hpp"

namespace ibrelay::kinds::sockets {
namespace {

/// Returns whether the flow was admitted.
bool start_flow(control::Services& services, const std::shared_ptr<control::Route>& route,
                const std::shared_ptr<UdpListener>& listener, const std::shared_ptr<UdpTask>& task,
                bool has_handed_over) {
  const auto make = [&](const control::SessionOrigin& origin, control::Ticket ticket) {
    auto flow = std::make_unique<UdpFlow>(origin, std::move(ticket), listener, task);
    if (has_handed_over) flow->hand_over();
    return flow;
  };
  return start_session(services, route, {task->key().peer, task->key().local}, make);
}

}  // namespace

UdpAcceptor::UdpAcceptor(const control::AcceptorOrigin& origin)
    : socket_worker_(origin.services.socket_worker()) {
  const auto admit = [&services = origin.services, &socket_worker = socket_worker_,
                      point = origin.point,
                      state = state_](const std::shared_ptr<UdpListener>& listener,
                                      const std::shared_ptr<UdpTask>& task, std::uint64_t missed) {
    const std::shared_ptr<control::Route> route =
        route_for(services.sessions.routes(), point, {task->key().peer, task->key().local});
    if (route && missed != 0) route->rejections[control::Reason::too_many_pending] += missed;
    const bool admitted = route && *state != State::closed &&
                          start_flow(services, route, listener, task, *state != State::open);
    socket_worker.post([listener, task, admitted] {
      listener->settle();
      if (!admitted) listener->remove(*task);
    });
  };
  listener_ = std::make_shared<UdpListener>(socket_worker_, origin.socket,
                                            origin.point.address.port(), admit);
  socket_worker_.post([listener = listener_] { listener->start(); });
}

void UdpAcceptor::close(std::function<void()> then) {
  *state_ = State::closed;
  socket_worker_.post(
      [&socket_worker = socket_worker_, listener = listener_, then = std::move(then)] {
        listener->close();
        socket_worker.report(then);
      });
}

void UdpAcceptor::hand_over() {
  *state_ = State::handed_over;
  socket_worker_.post([listener = listener_] { listener->hand_over(); });
}

}  // namespace ibrelay::kinds::sockets
