#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "ibrelay/cm.hpp"
#include "options.hpp"
#include "stream.hpp"

namespace lab {

/// Makes or accepts connections, runs a Stream on each, and reports how they went.
class Peer {
 public:
  explicit Peer(const Options& options);

  /// Returns the exit status.
  int run();

 private:
  enum class State : std::uint8_t { connecting, open, disconnecting };

  struct Connection {
    ibrelay::CmId id;
    Plan plan;
    std::optional<Stream> stream;
    State state = State::connecting;
    bool stalls = false;
    std::chrono::steady_clock::time_point whole_since =
        std::chrono::steady_clock::time_point::max();
  };

  struct Totals {
    std::uint32_t established = 0;
    std::uint32_t rejected = 0;
    std::uint32_t whole = 0;
    std::uint32_t broken = 0;
    std::uint32_t corrupt = 0;
    Counts sent;
    Counts received;

    void add_counts_of(const Stream& stream);
  };

  /// What is left of an event once it is acknowledged.
  struct Event {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;
    std::vector<std::byte> private_data;
  };

  [[nodiscard]] bool is_done() const;
  void sleep_until_work();
  void take_signals();
  void take_completions(const Device& device);
  void advance_all();
  void advance(Connection& connection);
  bool has_acknowledged(Connection& connection);
  void tick_at_least_every(std::uint32_t ms);

  std::optional<Event> next_event();
  void handle(const Event& event);
  Connection& add(ibrelay::CmId id, const Plan& plan);
  void start_connections();
  void make_stream(Connection& connection);
  void connect(Connection& connection);
  void answer(const Event& request);
  void open(Connection& connection, const Event& event);
  void refused(Connection& connection, const Event& event);
  void end(Connection& connection, std::string_view cause, int status);

  void report_corruption(std::string_view what);
  void report_totals(std::string_view title) const;

  const Options& options_;
  int signals_;
  ibrelay::EventChannel channel_;
  ibrelay::CmId listener_;
  std::map<ibv_context*, Device> devices_;
  std::map<rdma_cm_id*, Connection> connections_;
  Totals totals_;
  std::uint32_t started_ = 0;
  /// Zero while no connection has timed work.
  std::uint32_t tick_ms_;
  bool released_ = false;
  bool stopping_ = false;
};

}  // namespace lab
