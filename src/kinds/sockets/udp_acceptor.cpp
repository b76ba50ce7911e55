#include "kinds/sockets/udp_acceptor.hpp"

#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/nfs3.hpp"
#include "kinds/sockets/udp_flow.hpp"

namespace ibrelay::kinds::sockets {
namespace {

/// Returns whether the flow was admitted.
bool start_flow(control::Services& services, const std::shared_ptr<control::Route>& route,
                const std::shared_ptr<UdpListener>& listener, const std::shared_ptr<UdpTask>& task,
                bool has_stepped_aside) {
  const auto make = [&](const control::SessionOrigin& origin, control::Ticket ticket) {
    auto flow = std::make_unique<UdpFlow>(origin, std::move(ticket), listener, task);
    if (has_stepped_aside) flow->hand_over();
    return flow;
  };
  return start_session(services, route, {task->key().peer, task->key().local}, make);
}

}  // namespace

UdpAcceptor::UdpAcceptor(const control::AcceptorOrigin& origin)
    : forwarder_(Forwarder::of(origin.services)) {
  const auto admit = [&services = origin.services, &forwarder = forwarder_, point = origin.point,
                      state = state_](const std::shared_ptr<UdpListener>& listener,
                                      const std::shared_ptr<UdpTask>& task, std::uint64_t missed) {
    const std::shared_ptr<control::Route> route =
        route_for(services.routes, point, {task->key().peer, task->key().local});
    if (route && missed != 0) route->rejections[control::Reason::too_many_pending] += missed;
    const bool admitted = route && *state != State::closed &&
                          start_flow(services, route, listener, task, *state != State::open);
    forwarder.post([listener, task, admitted] {
      listener->settle();
      if (!admitted) listener->remove(*task);
    });
  };
  listener_ =
      std::make_shared<UdpListener>(forwarder_, origin.socket, origin.point.address.port(), admit);
  forwarder_.post([listener = listener_] { listener->start(); });
}

void UdpAcceptor::close(std::function<void()> then) {
  *state_ = State::closed;
  forwarder_.post([&forwarder = forwarder_, listener = listener_, then = std::move(then)] {
    listener->close();
    forwarder.report(then);
  });
}

void UdpAcceptor::hand_over() {
  *state_ = State::handed_over;
  forwarder_.post([listener = listener_] { listener->hand_over(); });
}

}  // namespace ibrelay::kinds::sockets
