#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "fabric/fabric.hpp"
#include "fabric/objects.hpp"
#include "pretend_card/over_verbs.hpp"

namespace ibrelay::model {

struct Id;

/// All of a Fabric. It is touched only under Lock.
struct State {
  explicit State(std::uint64_t seed) : random(seed) {}

  template <typename Kind>
  Kind& make(const char* kind, Host& host) {
    auto owner = std::make_unique<Kind>();
    Kind& object = *owner;
    object.kind = kind;
    object.host = &host;
    objects.push_back(std::move(owner));
    return object;
  }
  template <typename Kind>
  Kind& make(const char* kind, Object& parent) {
    Kind& object = make<Kind>(kind, *parent.host);
    object.origin = parent.origin;
    object.depend_on(parent);
    return object;
  }

  /// The last number in `freed`, or else one that was never used.
  std::uint32_t take_number(std::vector<std::uint32_t>& freed);
  Duration delay(Duration usual_longest);
  void after(Duration wait, Action action) { agenda.add(now + wait, std::move(action)); }
  bool step(Time limit);

  /// Lets the pretend card work, if any program has used its rings. Nothing else cuts in.
  void as_card(const std::function<void(pretend_card::CardOverVerbs&)>& work);

  void violation(std::string text);
  void trace(const std::string& text) const;

  [[nodiscard]] Port* port_with(const Gid& gid) const;
  /// The port at which a packet sent along `path` arrives now, if any.
  [[nodiscard]] Port* follow(const Qp& sender, const ibv_ah_attr& path) const;
  [[nodiscard]] Qp* queue_pair(std::uint32_t number) const;

  Random random;
  Quirks quirks;
  std::optional<const void*> reuses_early;
  Timing timing;
  Time now{};
  Agenda agenda;
  /// Above zero inside a call or an action, where nothing else may cut in.
  int depth = 0;
  std::unique_ptr<pretend_card::CardOverVerbs> direct_card;
  int card_depth = 0;
  std::function<void(std::string_view call)> on_call;
  std::function<void(Duration)> on_block;
  bool tracing = false;
  std::uint64_t signals_raised = 0;
  std::vector<std::string> violations;

  std::deque<Host> hosts;
  std::deque<Device> devices;
  std::map<Gid, Port*> ports;
  int last_device_index = 0;

  std::vector<std::unique_ptr<Object>> objects;
  /// Keys, QP numbers and SRQ numbers come from one series, so one is never taken for another.
  std::uint32_t last_number = 0;
  std::unordered_map<std::uint32_t, Mr*> regions;
  std::map<std::uint32_t, Qp*> queue_pairs;
  std::map<std::uint32_t, Srq*> shared_queues;
  /// The addresses that are on IPoIB child interfaces, with their P_Keys.
  std::map<Gid, std::uint16_t> partitions_of_addresses;
  std::vector<std::weak_ptr<XrcDomain>> xrc_domains;
  Buffer::Claims device_reads;
  Buffer::Claims device_writes;

  /// Live ids by their local port number.
  std::multimap<std::uint16_t, Id*> bindings;
};

State& state();
Host& current_host();
const void* current_thread();

}  // namespace ibrelay::model
