#pragma once

#include <set>

#include "kinds/tunnel/relay/host_link.hpp"
#include "kinds/tunnel/relay/placements.hpp"
#include "kinds/tunnel/task/companion_circuit.hpp"

namespace ibrelay::kinds::tunnel {

class Pair;

/// The relay's end of one companion of a host. The pairs that use it have lanes which point into
/// its memory, so it stays until they have gone.
class Companion final : public control::Session {
 public:
  /// What a companion takes from the first pair that uses it.
  struct Template {
    Placement placement;
    worker::PerSide<worker::End> ends;
    control::Workers::Ref worker;
    wire::Path path;
  };

  static worker::CompanionCircuit::Shape shape_for(worker::Side from, const config::Route& route);
  /// A companion takes memory, but does not count towards max_connections.
  static control::Cost cost(const config::Route& route);

  Companion(Origin origin, control::Ticket ticket, HostLink& link,
            const wire::OpenCompanion& request, Template from_pair);
  ~Companion() override;

  void end(control::CloseReason reason) override;
  /// Call this when the link closes.
  void on_link_lost(const control::CloseReason& reason);

  /// The pair is told when the companion is ready, and if it closes.
  void add_user(Pair& pair);
  void remove_user(Pair& pair);

  [[nodiscard]] const Placement& placement() const { return template_.placement; }
  [[nodiscard]] worker::CompanionTask& task() const { return near_->task(); }
  [[nodiscard]] wire::LaneOpened describe(std::uint32_t id) const {
    return {id, near_->near_qp()->qp_num, psn_, settings().window};
  }

 private:
  void start() override;
  void tear_down() override;
  [[nodiscard]] bool is_rejection(const control::CloseReason& reason) const override {
    return !is_orderly(reason.code);
  }

  void connect();
  void on_shortage();
  /// Finishes the session, once it has closed and has no users.
  void leave_link();

  Tables& tables_;
  HostLink* link_;
  HostLink::Identity host_;
  wire::OpenCompanion request_;
  Template template_;
  std::uint32_t psn_;
  worker::CompanionCircuit* near_ = nullptr;
  std::set<Pair*> users_;
  os::Timer relief_timer_{services_.runtime.timers};
};

}  // namespace ibrelay::kinds::tunnel
