#pragma once

#include <set>

#include "control/session/sessions.hpp"
#include "kinds/tunnel/relay/settings.hpp"
#include "kinds/tunnel/wire/channel.hpp"
#include "kinds/tunnel/wire/path.hpp"
#include "kinds/tunnel/wire/transcript.hpp"
#include "rdma/reliable_qp.hpp"

namespace ibrelay::kinds::tunnel {

struct Tables;
class LinkedSession;

control::Reason disconnect_reason(worker::Side side);
/// A reason in the words that a host shows its user.
wire::Text text_for(const control::CloseReason& reason);
std::string wrong_side_advice(const Address& other_end);
/// The private data with which the relay rejects a link or a call.
cm::PrivateData rejection_for(const control::CloseReason& reason, int status = 0);

/// The connection from one process under `ibrelay exec`. It authenticates the process, and then
/// passes its messages to the route's Tables.
class HostLink final : public control::Session {
 public:
  /// What the relay knows of the host. None of it depends on what the host claims in a message.
  struct Identity {
    wire::Digest job{};
    wire::PortName name{};
    worker::Side side = worker::Side::client;
    Address address;
    Address relay_address;
    cm::Port port;
    wire::Path path;
    bool has_virtual_subnet = false;
  };

  static control::Cost cost();
  HostLink(Origin origin, control::Ticket ticket, const cm::Requested& request);
  ~HostLink() override;

  void on(const cm::Event& event) override;
  void end(control::CloseReason reason) override;
  void abort(control::CloseReason reason) override;
  void hand_over() override;
  [[nodiscard]] std::optional<control::ProcessStatus> process_status() const override;

  using Session::now;
  [[nodiscard]] const Identity& host() const { return host_; }
  [[nodiscard]] const std::string& job_name() const { return job_; }
  [[nodiscard]] bool takes_new_work() const { return state() == State::open; }
  void send(const wire::Message& message);
  /// Ends the link for a message that no host of this version sends.
  void refuse(std::string why);
  /// Admits and begins a session that this host has asked for. Returns why not, if it is refused. A
  /// drain does not refuse it, since a job may connect its QPs at any time.
  std::optional<control::CloseReason> start_session(control::Cost cost,
                                                    const control::Sessions::Maker& make);
  [[nodiscard]] const config::Route& current_settings() const { return *route().settings; }

  /// A link that is retiring stays for as long as it has users.
  void add_user(LinkedSession& user);
  void remove_user(LinkedSession& user);
  [[nodiscard]] std::size_t pair_count() const { return pair_count_; }

 private:
  void start() override;
  void tear_down() override;

  [[nodiscard]] ibv_port_attr query_port(worker::Side side) const;
  /// Names the host's port. Returns why it cannot use the tunnel, if so.
  std::optional<std::string> identify();
  void accept();
  void read_channel();
  void on(const wire::Authenticate& proof);
  void on_authenticated(const wire::Key& key);
  [[nodiscard]] control::ProcessTraffic open_traffic() const;
  void send_totals();
  void watch();
  void follow_drain();
  void retire(control::CloseReason reason, bool expects_new_link);
  /// Closes once the host has acknowledged every message.
  void close(control::CloseReason reason);
  void leave_tables(const control::CloseReason& reason);

  Tables& tables_;
  cm::Requested request_;
  bool is_superseded_ = false;
  bool is_drained_ = false;
  wire::TunnelInfo tunnel_;
  /// What the host says of the process. It is only ever shown.
  wire::Authenticate introduction_;
  control::ProcessTraffic closed_traffic_;
  Identity host_;
  wire::Transcript transcript_;
  std::shared_ptr<worker::Device> device_;
  std::optional<wire::Channel> channel_;
  std::set<LinkedSession*> users_;
  std::size_t pair_count_ = 0;
  os::TimePoint next_ping_;
};

}  // namespace ibrelay::kinds::tunnel
