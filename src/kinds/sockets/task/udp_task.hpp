#pragma once

#include <vector>

#include "kinds/sockets/task/counters.hpp"
#include "kinds/sockets/task/rpcbind.hpp"
#include "kinds/sockets/task/udp_socket.hpp"
#include "worker/socket_worker.hpp"

namespace ibrelay::kinds::sockets {

/// Forwards one flow's datagrams. The task is created for the flow's first datagram, and queues a
/// limited number until start() gives it a server.
class UdpTask final : public worker::SocketWorker::Task,
                      public std::enable_shared_from_this<UdpTask> {
 public:
  /// The observer is called on the control thread.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_first_reply() = 0;
    /// `code` is an errno value, such as ECONNREFUSED if nothing listens on the server's port.
    virtual void on_server_error(int code) = 0;
    virtual void on_listener_closed() = 0;
  };

  UdpTask(worker::SocketWorker& socket_worker, os::SharedSocket listener, const FlowKey& key)
      : socket_worker_(socket_worker), listener_(std::move(listener)), key_(key) {}

  void start(Observer& observer, os::SharedSocket server, bool rewrite_rpcbind);
  void stop();
  void take_from_client(std::string_view datagram);
  void on_listener_closed();
  bool serve(int socket, std::uint32_t events) override;

  // Any thread may call these.
  [[nodiscard]] const FlowKey& key() const { return key_; }
  [[nodiscard]] const Counters& counters(worker::Side from) const { return counters_[from]; }
  [[nodiscard]] std::uint64_t too_large() const { return too_large_.get(); }
  [[nodiscard]] std::uint64_t not_sent() const { return not_sent_.get(); }

 private:
  void send_to_server(std::string_view datagram);
  void take_from_server(std::string_view datagram);
  void count_send(worker::Side from, int code);
  void notify(std::function<void(Observer&)> call);

  worker::SocketWorker& socket_worker_;
  os::SharedSocket listener_;
  FlowKey key_;
  Observer* observer_ = nullptr;
  os::SharedSocket server_;
  std::optional<RpcbindRewriter> rpcbind_;
  std::vector<std::string> waiting_;
  std::size_t waiting_bytes_ = 0;
  worker::PerSide<Counters> counters_;
  worker::Counter too_large_;
  worker::Counter not_sent_;
};

}  // namespace ibrelay::kinds::sockets
