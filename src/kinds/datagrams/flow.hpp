#pragma once

#include "control/session/cm_session.hpp"
#include "kinds/datagrams/path_watch.hpp"
#include "worker/datagram/datagram_circuit.hpp"

namespace ibrelay::kinds::datagrams {

/// One datagram client's path to its backend. Its own pair of QPs tells its replies from any
/// other client's. Nothing disconnects, so it lasts until it has been idle for idle_timeout.
class Flow final : public control::CmSession {
 public:
  using CmSession::CmSession;

 private:
  /// Where the datagrams for one side go.
  struct Peer {
    /// The path that rdma_cm gave. For the client, it is known only on InfiniBand.
    std::optional<cm::Path> path;
    /// For the client, it is known from its first datagram.
    std::optional<cm::DatagramTarget> target;
    std::unique_ptr<PathWatch> watch;
  };

  void note_client_path(const cm::Path& path) override { peers_.client.path = path; }
  std::unique_ptr<worker::Circuit> make_circuit(const cm::Resolved& server) override;
  void on_answer(const cm::Event& event) override;
  void on_leg_event(worker::Side side, const cm::Event& event) override;
  void on_leg_failure(worker::Side side, control::CloseReason reason) override;
  void drain() override { release(); }

  void quarantine(std::unique_ptr<worker::Circuit> circuit);
  [[nodiscard]] std::optional<worker::DatagramLane::Port> client_port(
      const worker::Device& device) const;
  void set_destination(worker::Side side, cm::DatagramTarget target);
  void on_first_sender(worker::FirstSender sender);
  void watch_path(worker::Side side);
  void follow(worker::Side side, const cm::Path& path);

  worker::DatagramCircuit* datagrams_ = nullptr;
  worker::PerSide<Peer> peers_;
};

}  // namespace ibrelay::kinds::datagrams
