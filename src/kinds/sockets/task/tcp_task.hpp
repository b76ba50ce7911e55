#pragma once

#include "kinds/sockets/task/counters.hpp"
#include "kinds/sockets/task/rpcbind.hpp"
#include "worker/socket_worker.hpp"

namespace ibrelay::kinds::sockets {

/// Forwards one TCP connection's bytes, through a pipe for each direction. The directions end
/// independently, so a peer that has finished sending can still receive.
class TcpTask final : public worker::SocketWorker::Task,
                      public std::enable_shared_from_this<TcpTask> {
 public:
  using Side = worker::Side;

  /// The observer is called on the control thread.
  class Observer {
   public:
    virtual ~Observer() = default;
    /// Reports a socket error, at most once for each side. `code` is an errno value, which is
    /// EPROTO if the side sent urgent data.
    virtual void on_broken(Side side, int code) = 0;
    /// Reports that both directions have ended. `first` is the side that stopped sending first.
    virtual void on_finished(Side first) = 0;
  };

  /// Throws Error if the pipes cannot be created.
  TcpTask(worker::SocketWorker& socket_worker, Observer& observer,
          worker::PerSide<os::SharedSocket> sockets, std::optional<RpcbindRecords> rpcbind);

  void start();
  void stop();
  bool serve(int socket, std::uint32_t events) override;

  // Any thread may call these.
  [[nodiscard]] const os::Descriptor& socket(Side side) const { return *sockets_[side]; }
  [[nodiscard]] const Counters& counters(Side from) const { return directions_[from].counters; }
  [[nodiscard]] bool is_held_up(Side from) const { return directions_[from].is_held_up; }

 private:
  struct Direction {
    Direction();

    os::Descriptor pipe_out;
    os::Descriptor pipe_in;
    std::size_t bytes_in_pipe = 0;
    /// The last read found nothing, and epoll has reported no input since.
    bool awaits_input = false;
    bool has_ended = false;
    std::atomic<bool> is_held_up = false;
    Counters counters;
  };

  // Each returns whether it made progress.
  bool fill_pipe(Side from);
  bool empty_pipe(Side from);

  /// Copies bytes to the pipe through `records`, which splice() would bypass. Returns what read()
  /// returned.
  ssize_t fill_pipe_for_rpcbind(Side from, RpcbindRecords& records);
  void end_direction(Side from);
  void fail_side(Side side, int code);

  worker::SocketWorker& socket_worker_;
  Observer& observer_;
  worker::PerSide<os::SharedSocket> sockets_;
  std::optional<RpcbindRecords> rpcbind_;
  worker::PerSide<Direction> directions_;
  worker::PerSide<bool> failed_{};
};

}  // namespace ibrelay::kinds::sockets
