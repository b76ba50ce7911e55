#pragma once

#include <vector>

#include "kinds/sockets/counters.hpp"
#include "kinds/sockets/forwarder.hpp"
#include "kinds/sockets/rpcbind.hpp"
#include "kinds/sockets/udp_socket.hpp"

namespace ibrelay::kinds::sockets {

/// Moves one flow's datagrams. It exists from the first, and holds some until it has a server.
class UdpTask final : public Forwarder::Task, public std::enable_shared_from_this<UdpTask> {
 public:
  /// Is called on the control thread.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_first_reply() = 0;
    /// `code` is an errno value, as for a port on which nothing listens.
    virtual void on_server_error(int code) = 0;
    virtual void on_listener_closed() = 0;
  };

  UdpTask(Forwarder& forwarder, cm::SharedSocket listener, const FlowKey& key)
      : forwarder_(forwarder), listener_(std::move(listener)), key_(key) {}

  void start(Observer& observer, cm::SharedSocket server, bool rewrite_rpcbind);
  void stop();
  void take_from_client(std::string_view datagram);
  void lose_listener();
  bool serve(int socket, std::uint32_t events) override;

  // For any thread.
  [[nodiscard]] const FlowKey& key() const { return key_; }
  [[nodiscard]] control::Totals totals() const;

 private:
  void send_to_server(std::string_view datagram);
  void take_from_server(std::string_view datagram);
  void count_send(worker::Side from, int code);
  void tell(std::function<void(Observer&)> news);

  Forwarder& forwarder_;
  cm::SharedSocket listener_;
  FlowKey key_;
  Observer* observer_ = nullptr;
  cm::SharedSocket server_;
  std::optional<RpcbindRewriter> rpcbind_;
  std::vector<std::string> waiting_;
  std::size_t waiting_bytes_ = 0;
  worker::PerSide<Counters> counters_;
  worker::Counter too_large_;
  worker::Counter not_sent_;
};

}  // namespace ibrelay::kinds::sockets
