#include "kinds/sockets/tcp_connection.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <system_error>

#include "base/os/socket.hpp"
#include "kinds/sockets/settings.hpp"

namespace ibrelay::kinds::sockets {

using control::CloseReason;
using control::Reason;
using worker::Side;

namespace {

constexpr auto quiet_period = std::chrono::milliseconds(250);
constexpr int unanswered_probes = 3;
constexpr std::int64_t longest_probe_interval_seconds = 32767;

Reason disconnection_of(Side side) {
  return side == Side::client ? Reason::client_disconnected : Reason::server_disconnected;
}

CloseReason explain_break(Side side, int code) {
  switch (code) {
    // A reset counts as orderly, because many programs end their connections with one.
    case ECONNRESET:
    case EPIPE: return {disconnection_of(side), "it reset the connection"};
    case ETIMEDOUT:
      return {side == Side::client ? Reason::client_silent : Reason::server_silent,
              "it acknowledged nothing; check its host and the link"};
    case EPROTO: return {Reason::protocol_error, "TCP's urgent data is not carried"};
    default: return {control::failure_of(side), std::generic_category().message(code)};
  }
}

bool has_unacknowledged_bytes(const os::Descriptor& socket) {
  int bytes = 0;
  return ioctl(socket.get(), SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

}  // namespace

TcpConnection::TcpConnection(const Origin& origin, control::Ticket ticket,
                             const control::LegAddresses& addresses, os::SharedSocket client)
    : SocketSession(origin, std::move(ticket), addresses, SOCK_STREAM),
      client_(std::move(client)),
      close_deadline_(services_.runtime.timers) {}

void TcpConnection::configure(const os::Descriptor& socket) const {
  os::reset_on_close(socket, true);
  os::set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  const std::optional<os::Duration> keepalive = settings().keepalive;
  if (!keepalive) return;
  const auto seconds = static_cast<int>(std::min(
      std::chrono::ceil<std::chrono::seconds>(*keepalive).count(), longest_probe_interval_seconds));
  os::set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  os::set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  os::set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, unanswered_probes);
  os::set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void TcpConnection::start_forwarding(os::Descriptor server) {
  backend_accepted();
  mark(*client_, legs_.client.peer.family());
  configure(*client_);
  configure(server);
  std::optional<RpcbindRecords> rpcbind;
  if (settings_of(settings()).rewrite_rpcbind) rpcbind.emplace(legs_.client.local);
  worker::PerSide<os::SharedSocket> sockets{
      std::move(client_), std::make_shared<const os::Descriptor>(std::move(server))};
  Observer& observer = *this;
  task_ =
      std::make_shared<TcpTask>(socket_worker_, observer, std::move(sockets), std::move(rpcbind));
  socket_worker_.post([task = task_] { task->start(); });
}

void TcpConnection::on_broken(Side side, int code) {
  broken_[side] = true;
  note(explain_break(side, code));
  if (is_live()) limit_close();
}

void TcpConnection::on_finished(Side first) {
  if (!is_live()) return;
  note({disconnection_of(first)});
  ends_in_order_ = true;
  release_when_delivered();
}

/// Closes once the surviving peer has acknowledged everything. A reset would discard what the
/// kernel has yet to deliver, such as a server's last answer.
void TcpConnection::release_when_delivered() {
  for (const Side side : worker::both_sides) {
    if (broken_[opposite(side)] && !broken_[side] &&
        has_unacknowledged_bytes(task_->socket(side))) {
      return timer_.after(std::chrono::milliseconds(20), [this] { release_when_delivered(); });
    }
  }
  release();
}

void TcpConnection::drain() {
  limit_close();
  if (!ends_in_order_) release_when_quiet();
}

void TcpConnection::limit_close() {
  if (close_deadline_.is_set()) return;
  close_deadline_.after(settings().close_timeout, [this] {
    ends_in_order_ = false;
    abort({Reason::close_timeout, "it was still busy when close_timeout ran out"});
  });
}

void TcpConnection::release_when_quiet() {
  timer_.after(quiet_period, [this, before = totals()] {
    const control::Totals after = totals();
    for (const Side side : worker::both_sides) {
      if (after.from[side].received != before.from[side].confirmed) return release_when_quiet();
    }
    ends_in_order_ = true;
    release_when_delivered();
  });
}

void TcpConnection::stop_forwarding() {
  close_deadline_.cancel();
  socket_worker_.post([task = task_] { task->stop(); });
}

void TcpConnection::on_released() {
  released_ = true;
  if (!ends_in_order_ || broken_.client || broken_.server || totals().undelivered() != 0) return;
  for (const Side side : worker::both_sides) os::reset_on_close(task_->socket(side), false);
}

control::Totals TcpConnection::totals() const {
  control::Totals totals;
  if (!task_) return totals;
  for (const Side side : worker::both_sides) {
    control::Counts& counts = totals.from[side] = read_counts(task_->counters(side));
    if (released_) counts.discarded = counts.received - counts.confirmed;
  }
  return totals;
}

control::Usage TcpConnection::usage() const {
  control::Usage held;
  if (!is_live()) return held;
  for (const Side side : worker::both_sides) held.blocked[side] = task_->is_held_up(side) ? 1 : 0;
  return held;
}

}  // namespace ibrelay::kinds::sockets
