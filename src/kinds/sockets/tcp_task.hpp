#pragma once

#include "kinds/sockets/counters.hpp"
#include "kinds/sockets/forwarder.hpp"
#include "kinds/sockets/rpcbind.hpp"

namespace ibrelay::kinds::sockets {

/// Moves one TCP connection's bytes, through a pipe for each direction. A direction ends by
/// itself, so a peer that has finished sending still receives.
class TcpTask final : public Forwarder::Task, public std::enable_shared_from_this<TcpTask> {
 public:
  using Side = worker::Side;

  /// Is called on the control thread.
  class Observer {
   public:
    virtual ~Observer() = default;
    /// Once at most for each side. `code` is an errno value: EPROTO for urgent data.
    virtual void on_broken(Side side, int code) = 0;
    /// Nothing more will move in either direction. `first` stopped sending first.
    virtual void on_finished(Side first) = 0;
  };

  /// Throws Error if it cannot have its pipes.
  TcpTask(Forwarder& forwarder, Observer& observer, worker::PerSide<cm::SharedSocket> sockets,
          std::optional<RpcbindRecords> rpcbind);

  void start();
  void stop();
  bool serve(int socket, std::uint32_t events) override;

  // For any thread.
  [[nodiscard]] const os::Descriptor& socket(Side side) const { return *sockets_[side]; }
  [[nodiscard]] const Counters& counters(Side from) const { return directions_[from].counters; }
  [[nodiscard]] bool is_held_up(Side from) const { return directions_[from].is_held_up; }

 private:
  struct Direction {
    Direction();

    os::Descriptor pipe_out;
    os::Descriptor pipe_in;
    std::size_t bytes_in_pipe = 0;
    bool has_ended = false;
    std::atomic<bool> is_held_up = false;
    Counters counters;
  };

  // Each returns whether it got anywhere.
  bool fill_pipe(Side from);
  bool empty_pipe(Side from);

  /// Copies bytes to the pipe through `records`, which splice() would bypass. Returns what read()
  /// returned.
  ssize_t fill_pipe_for_rpcbind(Side from, RpcbindRecords& records);
  void end_direction(Side from);
  void break_side(Side side, int code);

  Forwarder& forwarder_;
  Observer& observer_;
  worker::PerSide<cm::SharedSocket> sockets_;
  std::optional<RpcbindRecords> rpcbind_;
  worker::PerSide<Direction> directions_;
  worker::PerSide<bool> broken_{};
};

}  // namespace ibrelay::kinds::sockets
