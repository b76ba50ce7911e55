#include "kinds/sockets/udp_flow.hpp"

#include <system_error>

#include "kinds/sockets/settings.hpp"

namespace ibrelay::kinds::sockets {

using control::Reason;

UdpFlow::UdpFlow(const Origin& origin, control::Ticket ticket,
                 std::shared_ptr<UdpListener> listener, std::shared_ptr<UdpTask> task)
    : SocketSession(origin, std::move(ticket), {task->key().peer, task->key().local}, SOCK_DGRAM),
      listener_(std::move(listener)),
      task_(std::move(task)),
      last_replies_(services_.runtime.timers) {}

void UdpFlow::start_forwarding(os::Descriptor server) {
  Observer& observer = *this;
  socket_worker_.post([&observer, task = task_, rewrite = settings_of(settings()).rewrite_rpcbind,
                       socket = std::make_shared<const os::Descriptor>(std::move(server))] {
    task->start(observer, socket, rewrite);
  });
  expire_when_idle(settings_of(settings()).idle_timeout, [this] {
    const control::Totals so_far = totals();
    return so_far.from.client.received + so_far.from.server.received;
  });
}

control::Totals UdpFlow::totals() const {
  return {.from = {read_counts(task_->counters(worker::Side::client)),
                   read_counts(task_->counters(worker::Side::server))},
          .drops = {{"too_large", task_->too_large()}, {"not_sent", task_->not_sent()}}};
}

void UdpFlow::stop_forwarding() {
  socket_worker_.post([listener = listener_, task = task_] { listener->remove(*task); });
}

/// The client's next datagram goes to the new engine, so only replies under way are left to carry.
void UdpFlow::hand_over() {
  last_replies_.after(std::chrono::seconds(1), [this] {
    end({Reason::stopped, "a new engine has taken over"});
  });
}

void UdpFlow::on_server_error(int code) {
  if (!is_live()) return;
  const std::string why = std::generic_category().message(code);
  backend_failed(why);
  // The close counts as orderly, because abnormal closes are logged without a rate limit, and each
  // retry by a client would cause one.
  abort({Reason::server_disconnected, why});
}

}  // namespace ibrelay::kinds::sockets
