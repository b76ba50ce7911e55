#pragma once

#include <map>
#include <set>

#include "world/world.hpp"

namespace ibrelay::model {

/// How often each thing of note happened, to show that the seeds reach it.
using Tally = std::map<std::string, std::uint64_t>;

/// What may be demanded of one conversation, given what has been done to it.
struct Expectation {
  /// No fault has touched it.
  bool intact = true;
  /// Nothing stands in the way of its connect.
  bool must_connect = true;
  /// Whose stream must arrive whole if it stays intact: those whose receiver stays and reads.
  bool client_stream = true;
  bool server_stream = true;
  /// Neither peer leaves with anything under way.
  bool closes_cleanly = false;
};

/// One seed's relay, peers and troubles.
class Simulation {
 public:
  explicit Simulation(std::uint64_t seed);

  /// Returns what went wrong, a line each.
  std::string run(Tally& tally);

 private:
  /// Most things start within this time, which is about as long as a short conversation takes.
  static constexpr Duration horizon = 400us;

  // setting.cpp
  static Layout draw_layout(Random& dice);
  void draw_timing();
  void draw_configuration();
  void draw_route(config::Route& route);
  void draw_memory(config::Route& route);
  config::RateLimits draw_shares();
  void disable_backends();

  // traffic.cpp
  void draw_conversation();
  void draw_streams(const Dialling& dialling);
  Script draw_script();
  Manners draw_manners();
  void draw_misbehaviour(Script& client, Script& server, Expectation& expectation);
  void draw_controller(const Dialling& dialling);
  Conversation& draw_workload(Workload workload, Bytes greeting, const Dialling& dialling);
  void enlist(Conversation& conversation, Expectation expectation);

  // troubles.cpp
  void draw_trouble();
  void at_some_time(Action action);
  void after(Duration delay, Action action);
  void fail_calls();
  void break_queue_pair();
  void cut_link();
  void freeze_relay();
  void flap_address();
  void remove_device();
  void restore_when_released(Device& device, Time deadline);
  void operate();
  void touch(const ibv_qp* qp);
  void find_touched_conversations();
  void touch_all();
  void touch_unfinished_connects();

  // simulation.cpp
  bool has_settled();
  void judge(const Conversation& conversation, const Expectation& expectation);
  void prove_recovery();
  void count(Tally& tally) const;

  Random dice_;
  World world_;
  /// No peer misbehaves and nothing fails.
  bool calm_;
  std::deque<Expectation> expectations_;
  std::set<const ibv_qp*> touched_qps_;
  /// The expectation for conversations that have yet to begin.
  Expectation outlook_;
  /// NVMe admin queues, each of which stays until its I/O queues have ended.
  std::multimap<std::size_t, Conversation*> followers_;
  std::vector<Conversation*> leaders_;
  int pending_troubles_ = 0;
  std::string faults_;
};

}  // namespace ibrelay::model
