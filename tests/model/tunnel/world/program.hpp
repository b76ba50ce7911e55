#pragma once

#include "base/os/child.hpp"
#include "kinds/tunnel/library/process.hpp"
#include "kinds/tunnel/relay/settings.hpp"
#include "support/random_round.hpp"
#include "world/world.hpp"

namespace ibrelay::model {

struct LinkLayers {
  bool front_is_infiniband = false;
  bool back_is_infiniband = false;
};

inline wire::Key key_of(char job) { return wire::Key(std::string(32, job)); }

/// A tunnel between a Site's two fabrics, with default settings and the key of job a.
config::Route tunnel_route();

/// A world whose one route is a tunnel, with little staging and the key of job a. It has one client
/// and two servers. On InfiniBand both subnets number their ports from LID 1, and have the same GID
/// prefix.
class TunnelWorld : public World {
 public:
  explicit TunnelWorld(std::uint64_t seed = 1, LinkLayers layers = {});

  kinds::tunnel::Settings& tunnel() { return route().kind_settings.as<kinds::tunnel::Settings>(); }
  [[nodiscard]] host::Settings settings_for(const Machine& machine) const;
  /// Settings from a hosts.yaml that describes every route.
  [[nodiscard]] host::Settings described_settings() const;
  /// Adds a copy of the tunnel on another port, which hosts take for a second relay.
  config::Route& add_second_relay();
  /// Sessions of every sort: links, pairs, flows and calls.
  [[nodiscard]] std::uint64_t sessions() const { return status().routes.front().connections; }

  /// The relay's port that hosts connect to.
  std::uint16_t dialled_port = wire::default_port;
};

/// A program with its device open. Its verbs are those of the tunnel's library, as under
/// `ibrelay exec`, and the library's thread is one of the scheduler's loops.
class TunnelledProcess : public random_verbs::Verbs, private os::Loop {
 public:
  TunnelledProcess(Scheduler& scheduler, Machine& its_machine, host::Settings settings);
  ~TunnelledProcess() override;

  [[nodiscard]] random_verbs::Port port() { return {*this, context}; }
  /// The warnings that the library has printed, one on each line.
  [[nodiscard]] const std::string& warnings() const { return warnings_; }
  /// Does what the kernel does when the host gains or loses an address.
  void announce_address_change() const;

  ibv_gid gid(ibv_context* device, int index) override;
  ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) override;
  int dereg_mr(ibv_mr* region) override { return host::Devices::deregister(region); }
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) override {
    return library.devices.create_qp(pd, wanted);
  }
  int modify_qp(ibv_qp* qp, ibv_qp_attr attributes, int mask) override {
    return library.qps.modify(qp, &attributes, mask);
  }
  int destroy_qp(ibv_qp* qp) override { return library.qps.destroy(qp); }
  int destroy_cq(ibv_cq* cq) override { return library.qps.destroy(cq); }

  Machine& machine;
  std::pair<os::Descriptor, os::Descriptor> netlink = os::socket_pair(SOCK_SEQPACKET);
  host::Process library;
  /// Null if the library would not let the program start.
  ibv_context* context = nullptr;

 private:
  os::TimePoint turn(const os::Clock& clock) override;
  [[nodiscard]] int wake_fd() const override { return library.wake_fd(); }

  Scheduler& scheduler_;
  std::string warnings_;
};

/// A TunnelledProcess in a TunnelWorld.
class Program final : public TunnelledProcess {
 public:
  Program(TunnelWorld& its_world, Machine& its_machine, wire::Key key = key_of('a'));
  Program(TunnelWorld& its_world, Machine& its_machine, host::Settings settings)
      : TunnelledProcess(its_world.scheduler, its_machine, std::move(settings)), world(its_world) {}

  TunnelWorld& world;
};

}  // namespace ibrelay::model
