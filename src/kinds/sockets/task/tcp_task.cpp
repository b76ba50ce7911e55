#include "kinds/sockets/task/tcp_task.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <array>

#include "base/os/socket.hpp"

namespace ibrelay::kinds::sockets {
namespace {

constexpr std::size_t pipe_size = std::size_t{64} << 10;
constexpr int max_rounds_per_turn = 4;

ssize_t splice_some(const os::Descriptor& from, const os::Descriptor& to, std::size_t limit) {
  return splice(from.get(), nullptr, to.get(), nullptr, limit, SPLICE_F_NONBLOCK | SPLICE_F_MOVE);
}

}  // namespace

TcpTask::Direction::Direction() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) throw Error("pipe2", errno);
  pipe_out = os::Descriptor(ends[0], "pipe2");
  pipe_in = os::Descriptor(ends[1], "pipe2");
}

TcpTask::TcpTask(worker::SocketWorker& socket_worker, Observer& observer,
                 worker::PerSide<os::SharedSocket> sockets, std::optional<RpcbindRecords> rpcbind)
    : socket_worker_(socket_worker),
      observer_(observer),
      sockets_(std::move(sockets)),
      rpcbind_(std::move(rpcbind)) {}

void TcpTask::start() {
  for (const Side side : worker::both_sides) {
    const int code =
        socket_worker_.watch(socket(side), EPOLLIN | EPOLLOUT | EPOLLPRI, shared_from_this());
    if (code != 0) fail_side(side, code);
  }
}

void TcpTask::stop() {
  for (const Side side : worker::both_sides) socket_worker_.forget(socket(side));
}

bool TcpTask::serve(int socket, std::uint32_t events) {
  const Side side = socket == sockets_.client->get() ? Side::client : Side::server;
  if ((events & ~std::uint32_t{EPOLLOUT}) != 0) directions_[side].awaits_input = false;
  // splice() cannot read past an urgent byte.
  if ((events & EPOLLPRI) != 0) fail_side(side, EPROTO);
  if ((events & EPOLLERR) != 0) {
    if (const int code = os::take_error(*sockets_[side])) fail_side(side, code);
  }
  for (int round = 0; round < max_rounds_per_turn; ++round) {
    bool moved = false;
    for (const Side from : worker::both_sides) {
      const Direction& direction = directions_[from];
      if (!direction.has_ended && direction.bytes_in_pipe == 0) moved |= fill_pipe(from);
      if (!direction.has_ended && direction.bytes_in_pipe != 0) moved |= empty_pipe(from);
    }
    if (!moved) return false;
  }
  return true;
}

bool TcpTask::fill_pipe(Side from) {
  Direction& direction = directions_[from];
  if (direction.awaits_input && !failed_[from]) return false;
  const ssize_t size = rpcbind_ ? fill_pipe_for_rpcbind(from, *rpcbind_)
                                : splice_some(socket(from), direction.pipe_in, pipe_size);
  const int code = size < 0 ? errno : 0;
  if (size > 0) {
    if (!rpcbind_) direction.bytes_in_pipe = static_cast<std::size_t>(size);
    direction.counters.count_arrival(static_cast<std::size_t>(size));
    if (direction.bytes_in_pipe == 0) direction.counters.forwarded.add(1);
    return true;
  }
  direction.awaits_input = code == EAGAIN && !failed_[from];
  if (direction.awaits_input) return false;
  if (code != 0) fail_side(from, code);
  if (sockatmark(socket(from).get()) == 1) fail_side(from, EPROTO);
  // Only an orderly end is forwarded as a FIN, so that the peer does not take a truncated stream
  // for a complete one.
  if (!failed_[from]) shutdown(socket(opposite(from)).get(), SHUT_WR);
  end_direction(from);
  return true;
}

ssize_t TcpTask::fill_pipe_for_rpcbind(Side from, RpcbindRecords& records) {
  // Rewriting lengthens replies, but this many bytes still fit in the smallest pipe, of 4 KiB.
  std::array<char, 1024> bytes{};
  const ssize_t size = read(socket(from).get(), bytes.data(), bytes.size());
  if (size <= 0) return size;
  std::string output(bytes.data(), static_cast<std::size_t>(size));
  if (from == Side::client) {
    records.on_calls(output);
  } else {
    output = records.rewrite_replies(output);
  }
  if (write(directions_[from].pipe_in.get(), output.data(), output.size()) < 0) return -1;
  directions_[from].bytes_in_pipe = output.size();
  return size;
}

bool TcpTask::empty_pipe(Side from) {
  Direction& direction = directions_[from];
  const ssize_t size =
      splice_some(direction.pipe_out, socket(opposite(from)), direction.bytes_in_pipe);
  if (size < 0 && errno != EAGAIN) {
    fail_side(opposite(from), errno);
    return true;
  }
  if (size <= 0) {
    if (!direction.is_held_up.exchange(true)) direction.counters.blocked.add(1);
    return false;
  }
  direction.bytes_in_pipe -= static_cast<std::size_t>(size);
  if (direction.bytes_in_pipe == 0) {
    direction.is_held_up = false;
    direction.counters.forwarded.add(1);
  }
  return true;
}

void TcpTask::end_direction(Side from) {
  if (std::exchange(directions_[from].has_ended, true)) return;
  if (!directions_[opposite(from)].has_ended) return;
  socket_worker_.report([&observer = observer_, from] { observer.on_finished(opposite(from)); });
}

/// Ends the direction towards a side that has failed. What that side sent before it failed is still
/// read and forwarded.
void TcpTask::fail_side(Side side, int code) {
  if (std::exchange(failed_[side], true)) return;
  socket_worker_.report([&observer = observer_, side, code] { observer.on_broken(side, code); });
  end_direction(opposite(side));
}

}  // namespace ibrelay::kinds::sockets
