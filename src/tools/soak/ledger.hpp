#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "tools/load/outcome.hpp"
#include "tools/soak/settings.hpp"

namespace ibrelay::soak {

/// What the connections of one route have carried on one data path.
struct Totals {
  /// Connections that ended in order, and those that a killed engine cut.
  std::uint64_t completed = 0;
  std::uint64_t cut = 0;
  /// Messages whose sends completed on the cut connections, but that did not arrive.
  std::uint64_t lost = 0;
  load::Counts counts;
};

using TotalsByRoute = std::map<std::pair<DataPath, Route>, Totals>;

/// Compares what the two ends of each connection report with what the relay guarantees:
///
/// - Nothing that arrives may ever be wrong.
/// - A connection may break only if it was opened before a killed engine had been replaced.
/// - Such a connection may lose `relay_window` messages in each direction on a messages route, and
///   none in a tunnel.
class Ledger {
 public:
  /// A connection is known by the seed of its plan.
  using Id = std::uint64_t;

  void add(Id id, Route route, DataPath path);
  /// Throws std::runtime_error if the outcome breaks a rule. A broken connection is judged once
  /// both ends have reported, since the other end may have left because it found a fault.
  void record(Route route, End end, const load::Outcome& outcome);

  void on_engine_killed();
  void on_engine_replaced() { is_engine_dead_ = false; }

  /// Whether an end of the connection has yet to report its close.
  [[nodiscard]] bool is_open(Id id) const { return open_.contains(id); }
  /// Makes has_moved() start again from each end's next report.
  void mark();
  /// Whether each end has received more since mark() than its own queue could have held by then.
  [[nodiscard]] bool has_moved(Id id) const;
  /// Names an open connection, and says how far each end has got.
  [[nodiscard]] std::string describe(Id id) const;

  /// Includes what open connections have reported so far.
  [[nodiscard]] TotalsByRoute totals() const;

 private:
  struct EndState {
    load::Outcome outcome;
    std::optional<std::uint64_t> messages_at_mark;
  };
  struct Entry {
    Route route{};
    DataPath path{};
    bool may_break = false;
    /// What the first end to lose the connection without a kill has said.
    std::string unexcused_break;
    EndState client;
    EndState server;

    [[nodiscard]] bool has_closed() const;
  };

  void close(Id id, const Entry& entry);

  std::map<Id, Entry> open_;
  TotalsByRoute closed_;
  bool is_engine_dead_ = false;
};

}  // namespace ibrelay::soak
