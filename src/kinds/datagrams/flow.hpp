#pragma once

#include "control/session/dialled_session.hpp"
#include "datapath/datagrams/datagram_circuit.hpp"
#include "kinds/datagrams/path_watch.hpp"

namespace ibrelay::kinds::datagrams {

/// One datagram client's path to its backend. Its own pair of QPs tells its replies from any
/// other client's. Nothing disconnects, so it lasts until it has been idle for idle_timeout.
class Flow final : public control::DialledSession {
 public:
  using DialledSession::DialledSession;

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
  std::unique_ptr<datapath::Circuit> make_circuit(const cm::Resolved& server) override;
  void on_answer(const cm::Event& event) override;
  void on_leg_event(datapath::Side side, const cm::Event& event) override;
  void on_leg_failure(datapath::Side side, control::Ending ending) override;
  void on_other(const datapath::Event& event) override;
  void wind_down() override { release(); }
  [[nodiscard]] std::string_view committed_state_name() const override { return "open"; }

  void quarantine(std::unique_ptr<datapath::Circuit> circuit);
  [[nodiscard]] std::optional<datapath::DatagramLane::Port> client_port(
      const datapath::Device& device) const;
  void aim(datapath::Side side, cm::DatagramTarget target);
  void aim_at_client(datapath::FirstSender sender);
  void watch_path(datapath::Side side);
  void follow(datapath::Side side, const cm::Path& path);
  void watch_idleness(std::uint64_t last_count, os::TimePoint last_traffic);

  datapath::DatagramCircuit* datagrams_ = nullptr;
  datapath::PerSide<Peer> peers_;
};

}  // namespace ibrelay::kinds::datagrams
