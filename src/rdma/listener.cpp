#include <utility>

#include "deadline.hpp"
#include "ibrelay/connection.hpp"

namespace ibrelay {
namespace {

constexpr int listen_backlog = 1024;

}  // namespace

Listener::Listener(const Address& address, const ConnectionOptions& options) : options_(options) {
  link_.cm_id = CmId(link_.events, RDMA_PS_TCP);
  link_.cm_id.bind(address);
  link_.cm_id.listen(listen_backlog);
}

Listener& Listener::operator=(Listener&& other) noexcept {
  options_ = other.options_;
  link_.cm_id = std::move(other.link_.cm_id);  // The old id must go before its channel.
  link_.events = std::move(other.link_.events);
  return *this;
}

Connection Listener::wait_for_request(std::chrono::milliseconds timeout) {
  const detail::Deadline deadline(timeout);
  do {
    if (std::optional<Connection> connection = poll()) return std::move(*connection);
  } while (deadline.sleep_on(descriptor()));
  throw Error("wait_for_request", ETIMEDOUT,
              "no client called " + id().local_address().to_string());
}

std::optional<Connection> Listener::poll() {
  while (std::optional<CmEvent> event = link_.events.poll()) {
    if ((*event)->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      throw Error("rdma_listen", ENODEV, "the device was removed: listen again when it is back");
    }
    if ((*event)->event != RDMA_CM_EVENT_CONNECT_REQUEST) continue;

    const rdma_conn_param request = (*event)->param.conn;
    std::vector<std::byte> private_data(event->private_data().begin(), event->private_data().end());
    CmId id((*event)->id);
    event.reset();  // Moving or destroying an id waits for its events to be acknowledged.

    detail::CmLink link;
    if (rdma_migrate_id(id.get(), link.events.get()) != 0) throw Error("rdma_migrate_id", errno);
    link.cm_id = std::move(id);
    Connection connection(std::move(link), options_);
    connection.take_request(request, std::move(private_data));
    return connection;
  }
  return std::nullopt;
}

}  // namespace ibrelay
